import { isDocument } from '../core/json-text.js';
import { scalarEnd } from '../core/json-walk.js';
import { endsStep, mapInSteps, type Steps } from '../core/steps.js';
import { CopyFinder } from './copies.js';
import { mergeInSteps, replaceInSteps, type Span } from './spans.js';

export const REDACTED = '[redacted]';

/** The later ones serve when a secret is part of the first, or would be formed by it and its neighbours. */
const MARKERS = [REDACTED, '(hidden)', '***'];

/** A span to replace, and the quotes that its replacement needs. */
interface Cut extends Span {
  readonly opens: string;
  readonly closes: string;
}

type Scalar = Span & { readonly bare: boolean };

/** The strings' insides and the bare values of a JSON text, in order. */
function* scalarsOf(text: string): Steps<Scalar[]> {
  const scalars: Scalar[] = [];
  const starts = /[^\s,:[\]{}]/g;
  while (starts.test(text)) {
    const start = starts.lastIndex - 1;
    const end = (starts.lastIndex = scalarEnd(text, start));
    scalars.push(text[start] === '"' ? { start: start + 1, end: end - 1, bare: false } : { start, end, bare: true });
    if (endsStep(scalars.length)) yield;
  }
  return scalars;
}

/** In JSON, a copy outside a string takes its whole number with it, and what replaces it is quoted. */
function* cutsFor(text: string, copies: readonly Span[]): Steps<Cut[]> {
  if (!isDocument(text)) return yield* mapInSteps(copies, ({ start, end }) => ({ start, end, opens: '', closes: '' }));
  const scalars = yield* scalarsOf(text);
  let next = 0;
  const around = (at: number) => {
    while ((scalars[next]?.end ?? Infinity) <= at) next++;
    const scalar = scalars[next];
    return scalar && scalar.start <= at ? scalar : undefined;
  };
  return yield* mergeInSteps(
    yield* mapInSteps(copies, ({ start, end }) => {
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
  /** How many texts have held a secret. */
  scrubs = 0;

  private constructor(private readonly finder: CopyFinder) {}

  static *of(secrets: Iterable<string>): Steps<Scrubber> {
    const finder = new CopyFinder();
    // Each repeat of a secret would be compared with each copy.
    for (const secret of new Set(secrets)) yield* finder.add(secret);
    return new Scrubber(finder);
  }

  /** The result holds no copy. If every marker would form a new one, it is empty. */
  *scrub(text: string): Steps<string> {
    const copies = yield* this.finder.findInSteps(text);
    if (copies.length === 0) return text;
    this.scrubs++;
    const cuts = yield* cutsFor(text, copies);
    for (const marker of MARKERS) {
      const replacements = yield* mapInSteps(cuts, ({ start, end, opens, closes }) => ({
        start,
        end,
        text: opens + marker + closes,
      }));
      const scrubbed = yield* replaceInSteps(text, replacements);
      if ((yield* this.finder.findInSteps(scrubbed)).length === 0) return scrubbed;
    }
    return '';
  }
}
