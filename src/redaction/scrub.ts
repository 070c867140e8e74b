import { locate } from '../core/json-text.js';
import { walkJson } from '../core/json-walk.js';
import { CopyFinder } from './copies.js';
import { mergeSpans, replaceSpans, type Span } from './spans.js';

export const REDACTED = '[redacted]';

/** The later ones serve when a secret is part of the first, or would be formed by it and its neighbours. */
const MARKERS = [REDACTED, '(hidden)', '***'];

/** A span to replace, and the quotes that its replacement needs. */
interface Cut extends Span {
  readonly opens: string;
  readonly closes: string;
}

/** The strings' insides and the bare values of a JSON text, in order. */
function scalarsOf(text: string): (Span & { readonly bare: boolean })[] {
  const scalars: (Span & { bare: boolean })[] = [];
  walkJson(text, Infinity, {
    root: undefined,
    enter: () => undefined,
    leave({ from, start, end }) {
      if (from < start) scalars.push({ start: from + 1, end: text.lastIndexOf('"', start - 1), bare: false });
      if (text[start] === '"') scalars.push({ start: start + 1, end: end - 1, bare: false });
      else if (text[start] !== '{' && text[start] !== '[') scalars.push({ start, end, bare: true });
    },
  });
  return scalars.sort((a, b) => a.start - b.start);
}

/** In JSON, a copy outside a string takes its whole number with it, and what replaces it is quoted. */
function cutsFor(text: string, copies: readonly Span[]): Cut[] {
  if (!locate(text, [])) return copies.map(({ start, end }) => ({ start, end, opens: '', closes: '' }));
  const scalars = scalarsOf(text);
  let next = 0;
  const around = (at: number) => {
    while ((scalars[next]?.end ?? Infinity) <= at) next++;
    const scalar = scalars[next];
    return scalar && scalar.start <= at ? scalar : undefined;
  };
  return mergeSpans(
    copies.map(({ start, end }) => {
      const [first, last] = [around(start), around(end - 1)];
      return {
        start: first?.bare ? first.start : start,
        end: last?.bare ? last.end : end,
        opens: first && !first.bare ? '' : '"',
        closes: last && !last.bare ? '' : '"',
      };
    }),
  );
}

/** Takes known secrets out of a text, in every form that `CopyFinder` knows. */
export class Scrubber {
  readonly #finder: CopyFinder;

  constructor(secrets: readonly string[]) {
    this.#finder = new CopyFinder(secrets);
  }

  /** The result holds no copy. If every marker would form a new one, it is empty. */
  scrub(text: string): string {
    const copies = this.#finder.find(text);
    if (copies.length === 0) return text;
    const cuts = cutsFor(text, copies);
    for (const marker of MARKERS) {
      const replacements = cuts.map(({ start, end, opens, closes }) => ({ start, end, text: opens + marker + closes }));
      const scrubbed = replaceSpans(text, replacements);
      if (this.#finder.find(scrubbed).length === 0) return scrubbed;
    }
    return '';
  }
}
