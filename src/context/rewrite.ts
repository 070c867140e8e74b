import { replaceSpans, type Span } from '../redaction/spans.js';
import { UNTRUSTED_SOURCE, type Field } from './item.js';

export interface Edit extends Span {
  readonly text: string;
  /** A field to put on the new text. */
  readonly field?: Omit<Field, 'start' | 'end'>;
}

export const placeholder = (what: 'removed' | 'sealed' | 'handle' | 'tombstone', name: string): string =>
  `[${what}:${name}]`;

export const byPosition = (a: Span, b: Span): number => a.start - b.start || b.end - a.end;

/** An edit inside another is dropped, and one that sticks out of another is cut down to the part that does. */
function disjoint(edits: readonly Edit[]): Edit[] {
  const kept: Edit[] = [];
  for (const edit of edits.toSorted(byPosition)) {
    const covered = kept.at(-1)?.end ?? 0;
    if (edit.end > covered) kept.push({ ...edit, start: Math.max(edit.start, covered) });
  }
  return kept;
}

/**
 * Applies edits to a text and moves its fields with it. A field that an edit covers is gone. One that an edit cuts into
 * keeps its label, but its value is no longer its source's word.
 */
export function rewrite(
  text: string,
  fields: readonly Field[],
  wanted: readonly Edit[],
): { text: string; fields: Field[] } {
  const edits = disjoint(wanted);
  let shift = 0;
  const placed = edits.map((edit) => {
    const start = edit.start + shift;
    shift += edit.text.length - (edit.end - edit.start);
    return { edit, start, end: start + edit.text.length };
  });
  /** The index of the last edit that starts before `offset`, or -1. */
  const lastBefore = (offset: number): number => {
    let [low, high] = [0, placed.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((placed[middle]?.edit.start ?? offset) < offset) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  };
  const move = (offset: number): number => {
    const before = placed[lastBefore(offset)];
    return before ? before.end + Math.max(0, offset - before.edit.end) : offset;
  };

  const moved = fields.flatMap((field): Field[] => {
    const last = placed[lastBefore(field.end)]?.edit;
    const span = { start: move(field.start), end: move(field.end) };
    if (!last || last.end <= field.start) return [{ ...field, ...span }];
    if (last.start <= field.start && last.end >= field.end) return [];
    return [{ label: field.label, ...span, source: UNTRUSTED_SOURCE }];
  });
  const added = placed.flatMap(({ edit, start, end }) => (edit.field ? { ...edit.field, start, end } : []));
  return { text: replaceSpans(text, edits), fields: [...moved, ...added].sort(byPosition) };
}
