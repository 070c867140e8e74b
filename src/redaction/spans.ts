import { endsStep, runAtOnce, type Steps } from '../core/steps.js';

/** A stretch of a text in UTF-16 offsets. `end` is just past its last character. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** Sorts by start, and of two that start together puts the longer first. */
export const byPosition = (a: Span, b: Span): number => a.start - b.start || b.end - a.end;

/** Sorts spans and joins those that overlap. A joined span keeps the other members of its longest part. */
export const mergeSpans = <T extends Span>(spans: readonly T[]): T[] => runAtOnce(mergeInSteps(spans));

export function* mergeInSteps<T extends Span>(spans: readonly T[]): Steps<T[]> {
  const merged: T[] = [];
  let [longest, turn] = [0, 0];
  for (const span of spans.toSorted(byPosition)) {
    if (endsStep(turn++)) yield;
    const [last, length] = [merged.at(-1), span.end - span.start];
    if (!last || span.start >= last.end) {
      merged.push(span);
      longest = length;
      continue;
    }
    const end = Math.max(last.end, span.end);
    merged[merged.length - 1] = { ...(length > longest ? span : last), start: last.start, end };
    longest = Math.max(longest, length);
  }
  return merged;
}

type Replacement = Span & { readonly text: string };

/** Replacements may come in any order. Where they overlap, all that they cover gives way to the text of the longest. */
export const replaceSpans = (text: string, replacements: readonly Replacement[]): string =>
  runAtOnce(replaceInSteps(text, replacements));

export function* replaceInSteps(text: string, replacements: readonly Replacement[]): Steps<string> {
  let [result, at, turn] = ['', 0, 0];
  for (const replacement of yield* mergeInSteps(replacements)) {
    if (endsStep(turn++)) yield;
    result += text.slice(at, replacement.start) + replacement.text;
    at = replacement.end;
  }
  return result + text.slice(at);
}
