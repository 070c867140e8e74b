import { setImmediate } from 'node:timers/promises';

/** Work that yields now and then, so that its caller can choose to let other work run. */
export type Steps<T> = Generator<void, T, void>;

/** How long work may run before others get a turn. One request takes about twenty turns. */
export const SLICE_MS = 0.5;

/** Whether a loop of cheap turns should yield after this one. */
export const endsStep = (turn: number): boolean => (turn & 1023) === 1023;

export function* mapInSteps<T, U>(items: readonly T[], change: (item: T) => U, perStep = 1024): Steps<U[]> {
  const changed: U[] = [];
  for (const item of items) if (changed.push(change(item)) % perStep === 0) yield;
  return changed;
}

export function runAtOnce<T>(steps: Steps<T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

export async function runInSlices<T>(steps: Steps<T>): Promise<T> {
  for (let since = performance.now(); ;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() - since < SLICE_MS) continue;
    await setImmediate();
    since = performance.now();
  }
}

/** Lets other requests run after each 128 KiB of work. */
export function pacer(): (bytes: number) => Promise<void> | undefined {
  let done = 0;
  return (bytes) => {
    done += bytes + 2048;
    if (done < 1 << 17) return undefined;
    done = 0;
    return setImmediate();
  };
}
