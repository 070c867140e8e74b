// Sets of ids as runs, so that a check costs what the event lists and not what the context holds.
import { countRanges, toRanges, type IdRanges } from '../statements.js';

export const rangesOf = (items: readonly { id: number }[]): IdRanges => toRanges(items.map(({ id }) => id));

export function union(...sets: IdRanges[]): IdRanges {
  const runs: IdRanges = [];
  for (const [first, last] of sets.flat().sort(([a], [b]) => a - b)) {
    const run = runs.at(-1);
    if (last < first) continue;
    if (run && first <= run[1] + 1) run[1] = Math.max(run[1], last);
    else runs.push([first, last]);
  }
  return runs;
}

/** `set` and `taken` are as `union` returns them. */
export function without(set: IdRanges, taken: IdRanges): IdRanges {
  const runs: IdRanges = [];
  let index = 0;
  for (const [start, last] of set) {
    let first = start;
    for (let cut; (cut = taken[index]) && cut[0] <= last; index++) {
      if (cut[0] > first) runs.push([first, cut[0] - 1]);
      first = Math.max(first, cut[1] + 1);
      if (cut[1] > last) break;
    }
    if (first <= last) runs.push([first, last]);
  }
  return runs;
}

/** Whether the parts list every id of the set once, and no other. */
export const partitions = (parts: IdRanges[], set: IdRanges): boolean =>
  countRanges(parts.flat()) === countRanges(set) && union(...parts).join() === set.join();
