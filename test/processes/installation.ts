import { startStack, type StackOptions } from '../support/stack.js';
import { drive } from '../tasks/driver.js';
import { API_KEY, policyText, startBank } from '../tasks/policy.js';

/** Real daemons under the shared test policy, with its tool. */
export async function startInstallation(options: Partial<StackOptions> = {}) {
  const bank = await startBank();
  const stack = await startStack({ policy: policyText(bank.url), secrets: { key: API_KEY }, ...options });
  return {
    ...stack,
    bank,
    daemons: [...stack.sidecars, ...stack.brokers, ...stack.gateways],
    /** One task, as seen through each sidecar. */
    async open() {
      const opened = await stack.openTask();
      return opened.agents.map((agent) => drive({ ...opened, agent }, stack.orchestrator));
    },
    async stop() {
      bank.stop();
      await stack.stop();
    },
  };
}
export type Running = Awaited<ReturnType<typeof startInstallation>>;
