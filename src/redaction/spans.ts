/** A stretch of a text in UTF-16 offsets. `end` is just past its last character. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** Sorts by start, and of two that start together puts the longer first. */
export const byPosition = (a: Span, b: Span): number => a.start - b.start || b.end - a.end;

/** Sorts spans and joins those that overlap. A joined span keeps the other members of its longest part. */
export function mergeSpans<T extends Span>(spans: readonly T[]): T[] {
  const groups: { longest: T; start: number; end: number }[] = [];
  for (const span of spans.toSorted(byPosition)) {
    const group = groups.at(-1);
    if (!group || span.start >= group.end) {
      groups.push({ longest: span, start: span.start, end: span.end });
      continue;
    }
    group.end = Math.max(group.end, span.end);
    if (span.end - span.start > group.longest.end - group.longest.start) group.longest = span;
  }
  return groups.map(({ longest, start, end }) => ({ ...longest, start, end }));
}

/** Replacements may come in any order. Where they overlap, all that they cover gives way to the text of the longest. */
export function replaceSpans(text: string, replacements: readonly (Span & { readonly text: string })[]): string {
  let result = '';
  let at = 0;
  for (const replacement of mergeSpans(replacements)) {
    result += text.slice(at, replacement.start) + replacement.text;
    at = replacement.end;
  }
  return result + text.slice(at);
}
