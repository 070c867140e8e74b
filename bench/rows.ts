// The rows that the benchmark reports. They come from two heats, because a process that waits long for its turn is cold
// when it gets it, and some kernels take its pages back meanwhile.
import { runHeat, type Heat } from './heat.js';
import type { Services } from './services.js';

export interface Row {
  name: string;
  metric: 'p50_ms' | 'p99_ms' | 'per_second' | 'rss_mib';
  ours: number;
  peer: number;
}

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

const invokeRows = (name: string, { invoke, rate }: Heat, variant: string, peer = 'peer'): Row[] => [
  { name, metric: 'p50_ms', ours: invoke[variant].p50_ms, peer: invoke[peer].p50_ms },
  { name, metric: 'p99_ms', ours: invoke[variant].p99_ms, peer: invoke[peer].p99_ms },
  { name, metric: 'per_second', ours: rate[variant], peer: rate[peer] },
];

function speedRows(suffix: string, heat: Heat, variant: string): Row[] {
  const medians = { 'turn-20': heat.turns[20], 'turn-200': heat.turns[200], 'transition-200': heat.transition };
  return [
    ...invokeRows(`invoke${suffix}`, heat, variant),
    ...Object.entries(medians).map(([name, times]): Row => ({
      name: name + suffix,
      metric: 'p50_ms',
      ours: times[variant].p50_ms,
      peer: times.peer.p50_ms,
    })),
  ];
}

const memoryRow = (name: string, { memory }: Heat, variant: string, kind: 'resident' | 'peak' = 'resident'): Row => ({
  name,
  metric: 'rss_mib',
  ours: memory[variant][kind],
  peer: memory.peer[kind],
});

export async function targetRows(services: Services): Promise<Row[]> {
  const heat = await runHeat(services, { sqlite: {}, utf8_bytes: { tokenizer: 'utf8_bytes' } });
  return [
    ...speedRows('', heat, 'sqlite'),
    memoryRow('sidecar-memory', heat, 'utf8_bytes'),
    memoryRow('sidecar-memory-peak', heat, 'utf8_bytes', 'peak'),
    memoryRow('sidecar-memory-o200k_base', heat, 'sqlite'),
    ...invokeRows('invoke-vs-reusable-read', heat, 'sqlite', 'reusable'),
  ];
}

export async function otherRows(services: Services): Promise<Row[]> {
  const heat = await runHeat(services, {
    postgres: { database: 'postgres' },
    uncached: { secretCache: false },
    cl100k_base: { tokenizer: 'cl100k_base' },
  });
  return [
    ...speedRows('-postgres', heat, 'postgres'),
    ...invokeRows('invoke-secret-cache-off', heat, 'uncached'),
    memoryRow('sidecar-memory-cl100k_base', heat, 'cl100k_base'),
  ];
}
