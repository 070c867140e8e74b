import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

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
/** Lets one contender's garbage collection and other background work end before the next begins. */
const SETTLE_MS = 150;

export interface Amount {
  samples: number;
  warmUp: number;
}

/** Warms each contender up, then lets them take turns, so that whatever else the machine does falls on all alike. */
async function inTurns<Figure>(
  contenders: Record<string, Sampler>,
  { samples, warmUp }: Amount,
  summarize: (times: number[]) => Figure,
): Promise<Record<string, Figure>> {
  const runs = Object.entries(contenders).map(([name, sample]) => ({ name, sample, times: [] as number[] }));
  for (const { sample } of runs) await sample(warmUp);
  for (let round = 0; round < ROUNDS; round++) {
    for (const { sample, times } of runs) {
      if (runs.length > 1) await sleep(SETTLE_MS);
      times.push(...(await sample(samples / ROUNDS)));
    }
  }
  return Object.fromEntries(runs.map(({ name, times }) => [name, summarize(times)]));
}

export const latencies = (contenders: Record<string, Sampler>, amount: Amount): Promise<Record<string, Latency>> =>
  inTurns(contenders, amount, (times) => ({ p50_ms: quantile(times, 0.5), p99_ms: quantile(times, 0.99) }));

/** Keeps all the callers busy until they have made `count` calls between them, and times that as one. */
export const together =
  (callers: Work[]): Sampler =>
  async (count) => {
    const call = async (work: Work) => {
      while (count-- > 0) await work();
    };
    return [await time(() => Promise.all(callers.map(call)))];
  };

/** Calls a second, over all of a contender's turns. */
export const throughputs = (contenders: Record<string, Sampler>, amount: Amount): Promise<Record<string, number>> =>
  inTurns(contenders, amount, (times) => (1000 * amount.samples) / times.reduce((a, b) => a + b));

/** Linux only. `VmHWM` is the peak, which a kernel that takes idle pages back affects less. */
export const residentMib = (pid: number, field: 'VmRSS' | 'VmHWM' = 'VmRSS'): number =>
  Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;
