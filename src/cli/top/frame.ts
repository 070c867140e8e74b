// What happened between two readings of some endpoints.
import type { Sample, Scrape } from './scrape.js';

export interface Reading {
  readonly endpoint: string;
  /** The last scrape that worked. */
  readonly before: Scrape | undefined;
  readonly now: Scrape | string;
}

export type Daemon = { readonly endpoint: string } & (
  | { readonly down: string }
  | { readonly role: string; readonly memory: number; readonly cpu: number; readonly notes: readonly string[] }
);

export interface Frame {
  readonly daemons: readonly Daemon[];
  /** Latencies are in seconds, and absent for an interval without calls. */
  readonly methods: readonly {
    method: string;
    rate: number;
    refused: number;
    p50?: number;
    p99?: number;
    total: number;
  }[];
  readonly refusals: readonly { reason: string; verdict: string; rate: number; total: number }[];
}

type Moving = Sample & { readonly rate: number };

const START = 'phaselock_process_start_time_seconds{}';

/** After a restart every counter has begun again at zero, even one that has passed its old value since. */
function withRates(before: Scrape | undefined, now: Scrape): Moving[] {
  const restarted = before?.samples.get(START)?.value !== now.samples.get(START)?.value;
  return Array.from(now.samples, ([key, sample]) => {
    const old = restarted ? 0 : (before?.samples.get(key)?.value ?? 0);
    const increase = sample.value >= old ? sample.value - old : sample.value;
    return { ...sample, rate: before ? (increase * 1000) / (now.at - before.at) : 0 };
  });
}

const named = (samples: readonly Moving[], name: string) => samples.filter((each) => each.name === `phaselock_${name}`);
const sum = (samples: readonly Moving[], of: 'rate' | 'value') => samples.reduce((total, each) => total + each[of], 0);

function groupBy(samples: readonly Moving[], label: string): Map<string, Moving[]> {
  const groups = new Map<string, Moving[]>();
  for (const sample of samples) {
    const key = sample.labels[label] ?? '';
    if (!groups.get(key)?.push(sample)) groups.set(key, [sample]);
  }
  return groups;
}

/** Interpolates inside a bucket, as Prometheus does. */
function quantile(share: number, buckets: readonly Moving[]): number | undefined {
  const bounds = Array.from(groupBy(buckets, 'le'), ([le, group]) => ({
    bound: le === '+Inf' ? Infinity : Number(le),
    count: sum(group, 'rate'),
  })).sort((a, b) => a.bound - b.bound);
  const rank = share * (bounds.at(-1)?.count ?? 0);
  const index = bounds.findIndex(({ count }) => count >= rank);
  const [lower = { bound: 0, count: 0 }, upper] = [bounds[index - 1], bounds[index]];
  if (!upper || rank === 0) return undefined;
  if (upper.bound === Infinity) return lower.bound;
  return lower.bound + ((upper.bound - lower.bound) * (rank - lower.count)) / (upper.count - lower.count);
}

function describeDaemon(endpoint: string, samples: readonly Moving[]): Daemon {
  const raised = (name: string) => named(samples, name).filter(({ value }) => value > 0);
  const words = (name: string) => name.replaceAll('_', ' ');
  const notes = [
    ...named(samples, 'dependency_up').flatMap(({ value, labels }) => (value ? [] : `${labels['dependency']} DOWN`)),
    ...raised('tasks').map(({ value, labels }) => `${value} ${words(labels['state'] ?? '')}`),
    ...['unknown_outcomes', 'outbox_backlog'].flatMap((name) =>
      raised(name).map(({ value }) => `${words(name)}: ${value}`),
    ),
  ];
  return {
    endpoint,
    role: named(samples, 'daemon_info')[0]?.labels['role'] ?? 'unknown',
    memory: sum(named(samples, 'process_resident_memory_bytes'), 'value'),
    cpu: sum(named(samples, 'process_cpu_seconds_total'), 'rate'),
    notes,
  };
}

/** The busiest come first, since a short terminal shows no more. */
const busiest = (a: { rate: number; total: number }, b: typeof a) => b.rate - a.rate || b.total - a.total;

export function frameOf(readings: readonly Reading[]): Frame {
  const each = readings.map(({ before, now }) => (typeof now === 'string' ? [] : withRates(before, now)));
  const all = each.flat();
  const calls = named(all, 'rpc_calls_total');
  const isRefused = ({ labels }: Sample) => labels['verdict'] !== 'PASS';
  const buckets = groupBy(named(all, 'rpc_duration_seconds_bucket'), 'method');
  const totals = (group: Moving[]) => ({ rate: sum(group, 'rate'), total: sum(group, 'value') });
  return {
    daemons: readings.map(({ endpoint, now }, index) =>
      typeof now === 'string' ? { endpoint, down: now } : describeDaemon(endpoint, each[index] ?? []),
    ),
    methods: Array.from(groupBy(calls, 'method'), ([method, group]) => ({
      method,
      ...totals(group),
      refused: sum(group.filter(isRefused), 'rate'),
      p50: quantile(0.5, buckets.get(method) ?? []),
      p99: quantile(0.99, buckets.get(method) ?? []),
    })).sort(busiest),
    refusals: Array.from(groupBy(calls.filter(isRefused), 'reason'), ([reason, group]) => ({
      reason,
      verdict: group[0]?.labels['verdict'] ?? '',
      ...totals(group),
    })).sort(busiest),
  };
}
