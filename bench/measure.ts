import { readFileSync } from 'node:fs';

/** One unit of work. If it returns a function, that alone is timed, and the rest was set-up. */
export type Work = () => Promise<unknown>;

export interface Latency {
  p50_ms: number;
  p99_ms: number;
}

export const quantile = (samples: number[], share: number): number =>
  samples.toSorted((a, b) => a - b)[Math.min(samples.length - 1, Math.floor(samples.length * share))];

export async function time(work: Work): Promise<number> {
  let start = performance.now();
  const timed = await work();
  if (typeof timed === 'function') {
    start = performance.now();
    await timed();
  }
  return performance.now() - start;
}

/** Does its work this many times, and returns how long each took. */
export type Sampler = (count: number) => Promise<number[]>;

export const sampling =
  (work: Work): Sampler =>
  async (count) => {
    const times = [];
    while (times.length < count) times.push(await time(work));
    return times;
  };

const ROUNDS = 10;

/** Warms each contender up, then lets them take turns, so that whatever else the machine does falls on all alike. */
export async function latencies(
  contenders: Record<string, Sampler>,
  { samples, warmUp }: { samples: number; warmUp: number },
): Promise<Record<string, Latency>> {
  const runs = Object.entries(contenders).map(([name, sample]) => ({ name, sample, times: [] as number[] }));
  for (const { sample } of runs) await sample(warmUp);
  for (let round = 0; round < ROUNDS; round++)
    for (const { sample, times } of runs) times.push(...(await sample(samples / ROUNDS)));
  return Object.fromEntries(
    runs.map(({ name, times }) => [name, { p50_ms: quantile(times, 0.5), p99_ms: quantile(times, 0.99) }]),
  );
}

/** Keeps all the callers busy until they have made `calls` between them. Returns how long that took. */
function burst(callers: Work[], calls: number): Promise<number> {
  let left = calls;
  return time(() =>
    Promise.all(
      callers.map(async (work) => {
        while (left-- > 0) await work();
      }),
    ),
  );
}

/** Calls a second, over all of a contender's turns. */
export async function throughputs(
  contenders: Record<string, Work[]>,
  { samples, warmUp }: { samples: number; warmUp: number },
): Promise<Record<string, number>> {
  const runs = Object.entries(contenders).map(([name, callers]) => ({ name, callers, ms: 0 }));
  for (const { callers } of runs) await burst(callers, warmUp);
  for (let round = 0; round < ROUNDS; round++)
    for (const run of runs) run.ms += await burst(run.callers, samples / ROUNDS);
  return Object.fromEntries(runs.map(({ name, ms }) => [name, (1000 * samples) / ms]));
}

/** Linux only. */
export const residentMib = (pid: number): number =>
  Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;
