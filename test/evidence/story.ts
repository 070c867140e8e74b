// The starter policy on real daemons, and a task that goes through all of it.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { readKeys } from '../../src/cli/evidence/files.js';
import { exportEvidence } from '../../src/evidence/index.js';
import { eventually } from '../support/server-process.js';
import { PHASELOCK, startStack, type StackOptions } from '../support/stack.js';

export const IBAN = 'DE89370400440532013000';
export const payloadOf = (line: string) =>
  JSON.parse(Buffer.from(Object.values<string>(JSON.parse(line))[0].split('.')[1], 'base64url').toString());
export const codesOf = (report: any): string[] => [...new Set<string>(report.findings.map(({ code }) => code))].sort();

export const phaselock = (...args: string[]) =>
  new Promise<{ code: number; stdout: string; stderr: string }>((resolve) =>
    execFile(process.execPath, [PHASELOCK, ...args], { maxBuffer: 2 ** 28 }, (error, stdout, stderr) =>
      resolve({ code: Number(error?.code ?? 0), stdout, stderr }),
    ),
  );

export async function startStory(options: Partial<StackOptions> = {}, toolPort = 0) {
  const requests: string[] = [];
  const tool = createServer(async (request, response) => {
    requests.push(`${request.method} ${request.url} ${await text(request)}`);
    response.setHeader('content-type', 'application/json');
    response.end(JSON.stringify(request.method === 'GET' ? { iban: IBAN } : {}));
  });
  await eventually(() => once(tool.listen(toolPort, '127.0.0.1'), 'listening'));
  const policy = readFileSync(new URL('../../templates/policy.yaml', import.meta.url), 'utf8')
    .replace('8089', (tool.address() as any).port)
    .replace('o200k_base', 'utf8_bytes');
  const stack = await startStack({ policy, secrets: { 'payments-key': 'made-up-key-123456' }, ...options });
  const { installation, orchestrator } = stack;
  const trust = installation.path('keys', 'trust.json');
  const { cert, key, bundle } = installation.identity('orchestrator');

  /** Opens a task and reads an invoice in it. */
  async function research(task = '') {
    const opened = await stack.openTask({ task });
    const { agent } = opened;
    const view = (await agent.append({ entries: [{ user: { text: 'Pay invoice 1.' } }], export: {} })).export;
    const call = { id: 'c1', name: 'get_invoice', argumentsJson: '{"id":"1"}' };
    await agent.append({ entries: [{ assistant: { exportId: view.exportId, toolCalls: [call] } }] });
    const reading = { ...call, operation: call.name, handles: [view.handles[0].handle], callId: call.id };
    await agent.invoke(reading);
    return { ...opened, reading };
  }
  async function move({ agent, name }, toPhase: string) {
    await agent.apply(await orchestrator.issueTransition({ ...name, toPhase }));
  }
  const payment = async ({ agent }) => ({
    operation: 'create_payment',
    argumentsJson: '{"invoice":"1","amount":5}',
    handles: (await agent.export()).handles.map(({ handle }) => handle),
  });

  return {
    ...stack,
    policy,
    requests,
    trust,
    keys: await readKeys(trust),
    research,
    move,
    payment,
    /** The flags that take a command to the broker. */
    connection: Object.entries({
      broker: stack.brokers[0].address,
      'broker-id': stack.brokers[0].settings.gateway.id.replace('gateway', 'broker'),
      cert,
      key,
      bundle,
      tenant: 'acme',
    }).flatMap(([flag, value]) => [`--${flag}`, value]),
    async wholeTask(task = '') {
      const opened = await research(task);
      const { agent, name } = opened;
      await move(opened, 'pay');
      const paying = await payment(opened);
      await agent.invoke(paying);
      await agent.invoke(paying).catch(() => {});
      await agent.requestEdge({ toPhase: 'report', summary: 'Paid.' });
      await agent.reset(await orchestrator.issueReset({ ...name, reason: 'start again', toPhase: 'research' }));
      await agent.export();
      await agent.close();
      return { ...opened, paying };
    },
    async exported(task?: string) {
      const lines: string[] = [];
      for await (const line of exportEvidence(orchestrator as any, { tenant: 'acme', task })) lines.push(line);
      return lines;
    },
    async stop() {
      await stack.stop();
      tool.close();
    },
  };
}

export type Story = Awaited<ReturnType<typeof startStory>>;
