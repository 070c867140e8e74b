// One heat: a few installations of Phaselock and the peers, taking turns under the same load.
import { latencies, residentMib, sampling, throughputs, together, type Latency, type Work } from './measure.js';
import { startLangGraphPeer } from './peer-langgraph.js';
import { startVaultPeer } from './peer-vault.js';
import { startPhaselock, type Phaselock, type Variant } from './phaselock.js';
import type { Services } from './services.js';

const CALLERS = 32;

const many = async (make: () => Work | Promise<Work>) =>
  together(await Promise.all(Array.from({ length: CALLERS }, async () => make())));

const memoryOf = (pid: number) => ({ resident: residentMib(pid), peak: residentMib(pid, 'VmHWM') });

/** Figures are by variant, with the peer's under `peer`. Vault's plain read is `reusable`. */
export async function runHeat(services: Services, variants: Record<string, Variant>) {
  const [vault, langGraph] = [await startVaultPeer(services), await startLangGraphPeer(services)];
  const stacks = new Map<string, Phaselock>();
  for (const [name, variant] of Object.entries(variants)) stacks.set(name, await startPhaselock(services, variant));
  const each = async <T>(make: (stack: Phaselock) => T | Promise<T>): Promise<Record<string, T>> =>
    Object.fromEntries(await Promise.all([...stacks].map(async ([name, stack]) => [name, await make(stack)])));
  const stage = (name: string) => console.error(`measuring ${name} on ${Object.keys(variants).join(', ')}`);

  stage('invoke');
  const [wrapped, reusable] = [() => vault.wrapped(), () => vault.reusable()];
  const rate = await throughputs(
    {
      ...(await each((stack) => many(() => stack.caller()))),
      peer: await many(() => wrapped),
      reusable: await many(() => reusable),
    },
    { samples: 15_000, warmUp: 10_000 },
  );
  const invoke = await latencies(
    {
      ...(await each(async (stack) => sampling(await stack.caller()))),
      peer: sampling(wrapped),
      reusable: sampling(reusable),
    },
    { samples: 4000, warmUp: 1000 },
  );
  const proxyMemory = memoryOf(vault.pid);

  const turns: Record<number, Record<string, Latency>> = {};
  // Both windows run the same code, so the first warms it up for the second.
  const amounts = { 20: { samples: 5000, warmUp: 5000 }, 200: { samples: 600, warmUp: 300 } };
  for (const window of [20, 200] as const) {
    stage(`turn-${window}`);
    await each((stack) => stack.usePolicy({ window }));
    const ours = await each(async (stack) => sampling(await stack.conversation(window)));
    turns[window] = await latencies({ ...ours, peer: langGraph.conversation(window) }, amounts[window]);
  }
  stage('transition-200');
  const transition = await latencies(
    { ...(await each((stack) => sampling(stack.transition(200)))), peer: langGraph.conversation(200) },
    { samples: 200, warmUp: 300 },
  );
  const memory = { ...(await each((stack) => memoryOf(stack.sidecarPid))), peer: proxyMemory };

  langGraph.stop();
  await Promise.all([vault.stop(), each((stack) => stack.stop())]);
  return { rate, invoke, turns, transition, memory: memory as Record<string, typeof proxyMemory> };
}

export type Heat = Awaited<ReturnType<typeof runHeat>>;
