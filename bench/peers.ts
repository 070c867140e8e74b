// Phaselock beside its peers, in one run.
import { latencies, residentMib, sampling, throughputs, together, type Work } from './measure.js';
import { startLangGraphPeer } from './peer-langgraph.js';
import { startVaultPeer } from './peer-vault.js';
import { startPhaselock, type Phaselock, type Variant } from './phaselock.js';
import type { Services } from './services.js';

export interface Row {
  name: string;
  metric: 'p50_ms' | 'p99_ms' | 'per_second' | 'rss_mib';
  ours: number;
  peer: number;
}

/** All get the same load. The first two are timed in every row; the others are there for the rows that name them. */
export const VARIANTS: Record<string, Variant> = {
  sqlite: {},
  postgres: { database: 'postgres' },
  uncached: { secretCache: false },
  utf8_bytes: { tokenizer: 'utf8_bytes' },
  cl100k_base: { tokenizer: 'cl100k_base' },
};

/** How many times better than the peer each row must be. */
export const TARGETS: Record<string, number> = {
  'invoke p50_ms': 2,
  'invoke p99_ms': 2,
  'invoke per_second': 2,
  'turn-20 p50_ms': 3,
  'turn-200 p50_ms': 6,
  'transition-200 p50_ms': 2,
  'sidecar-memory rss_mib': 1 / 0.6,
};

const CALLERS = 32;

export async function comparePeers(services: Services, variants: string[]): Promise<Row[]> {
  const [vault, langGraph] = [await startVaultPeer(services), await startLangGraphPeer(services)];
  const stacks = new Map<string, Phaselock>();
  for (const name of variants) stacks.set(name, await startPhaselock(services, VARIANTS[name]));
  const each = async <T>(make: (stack: Phaselock) => T | Promise<T>): Promise<Record<string, T>> =>
    Object.fromEntries(await Promise.all([...stacks].map(async ([name, stack]) => [name, await make(stack)])));
  const many = async (make: () => Work | Promise<Work>) =>
    together(await Promise.all(Array.from({ length: CALLERS }, async () => make())));
  const stage = (name: string) => console.error(`measuring ${name}`);

  stage('invoke');
  const peers = { wrapped: () => vault.wrapped(), reusable: () => vault.reusable() };
  const invokeRate = await throughputs(
    {
      ...(await each((stack) => many(() => stack.caller()))),
      wrapped: await many(() => peers.wrapped),
      reusable: await many(() => peers.reusable),
    },
    { samples: 10_000, warmUp: 10_000 },
  );
  const invoke = await latencies(
    {
      ...(await each(async (stack) => sampling(await stack.caller()))),
      wrapped: sampling(peers.wrapped),
      reusable: sampling(peers.reusable),
    },
    { samples: 2000, warmUp: 500 },
  );
  const proxyMemory = residentMib(vault.pid);

  const turns: Record<number, Awaited<ReturnType<typeof latencies>>> = {};
  // Both windows run the same code, so the first warms it up for the second.
  const amounts = { 20: { samples: 3000, warmUp: 3000 }, 200: { samples: 600, warmUp: 300 } };
  for (const window of [20, 200] as const) {
    stage(`turn-${window}`);
    await each((stack) => stack.usePolicy({ window }));
    const ours = await each(async (stack) => sampling(await stack.conversation(window)));
    turns[window] = await latencies({ ...ours, peer: langGraph(window) }, amounts[window]);
  }
  stage('transition-200');
  const transitions = { ...(await each((stack) => sampling(stack.transition(200)))), peer: langGraph(200) };
  const transition = await latencies(transitions, { samples: 100, warmUp: 150 });
  const memory = await each((stack) => residentMib(stack.sidecarPid));
  const peak = await each((stack) => residentMib(stack.sidecarPid, 'VmHWM'));
  await each((stack) => stack.stop());

  const rows: Row[] = [];
  const add = (name: string, metric: Row['metric'], ours: number | undefined, peer: number) => {
    if (ours !== undefined) rows.push({ name, metric, ours, peer });
  };
  const addInvoke = (name: string, variant: string, peer: keyof typeof peers) => {
    for (const metric of ['p50_ms', 'p99_ms'] as const)
      add(name, metric, invoke[variant]?.[metric], invoke[peer][metric]);
    add(name, 'per_second', invokeRate[variant], invokeRate[peer]);
  };
  for (const [variant, suffix] of Object.entries({ sqlite: '', postgres: '-postgres' })) {
    addInvoke(`invoke${suffix}`, variant, 'wrapped');
    for (const [window, turn] of Object.entries(turns))
      add(`turn-${window}${suffix}`, 'p50_ms', turn[variant]?.p50_ms, turn.peer.p50_ms);
    add(`transition-200${suffix}`, 'p50_ms', transition[variant]?.p50_ms, transition.peer.p50_ms);
  }
  addInvoke('invoke-secret-cache-off', 'uncached', 'wrapped');
  addInvoke('invoke-vs-reusable-read', 'sqlite', 'reusable');
  add('sidecar-memory', 'rss_mib', memory.utf8_bytes, proxyMemory);
  add('sidecar-memory-peak', 'rss_mib', peak.utf8_bytes, residentMib(vault.pid, 'VmHWM'));
  add('sidecar-memory-cl100k_base', 'rss_mib', memory.cl100k_base, proxyMemory);
  add('sidecar-memory-o200k_base', 'rss_mib', memory.sqlite, proxyMemory);
  return rows;
}
