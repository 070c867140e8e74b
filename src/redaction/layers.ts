import { mapInSteps, type Steps } from '../core/steps.js';
import { ANY_ESCAPE, BACKSLASH_ESCAPE, decodeEscape } from './escapes.js';
import type { Span } from './spans.js';

/** How many layers of escapes are undone. */
const MAX_LAYERS = 3;
const ESCAPES_PER_STEP = 2048;

/** How many of the ascending `offsets` are at most `limit`. */
function countUpTo(offsets: readonly number[], limit: number): number {
  let [low, high] = [0, offsets.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((offsets[middle] as number) <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A text with one layer of escapes undone. */
interface Layer {
  readonly text: string;
  /** The start and the end of each escape in turn, in the source and in `text`. */
  readonly sourceEdges: readonly number[];
  readonly edges: readonly number[];
}

export const mayHoldEscapes = (text: string): boolean =>
  text.includes('\\') || text.includes('%') || text.includes('&');

/** Undoes one layer of escapes, if the text has any. */
export function* peel(source: string, escapes: RegExp): Steps<Layer | undefined> {
  if (!mayHoldEscapes(source)) return undefined;
  const sourceEdges: number[] = [];
  const edges: number[] = [];
  let [text, copied, length, seen] = ['', 0, 0, 0];
  let parts: string[] = [];
  for (const { 0: escape, index } of source.matchAll(escapes)) {
    const character = decodeEscape(escape);
    if (character !== undefined) {
      parts.push(source.slice(copied, index), character);
      length += index - copied;
      edges.push(length, (length += character.length));
      sourceEdges.push(index, (copied = index + escape.length));
    }
    if (++seen % ESCAPES_PER_STEP !== 0) continue;
    [text, parts] = [text + parts.join(''), []];
    yield;
  }
  parts.push(source.slice(copied));
  return edges.length ? { text: text + parts.join(''), sourceEdges, edges } : undefined;
}

/** The whole characters and escapes of the source that a span covers. The span counts in the same text as `edges`. */
function project<T extends Span>(span: T, edges: readonly number[], sourceEdges: readonly number[]): T {
  const place = (character: number, side: 0 | 1): number => {
    const last = countUpTo(edges, character) - 1;
    if (last % 2 === 0) return sourceEdges[last + side] as number;
    return character + side + (last < 0 ? 0 : (sourceEdges[last] as number) - (edges[last] as number));
  };
  return { ...span, start: place(span.start, 0), end: place(span.end - 1, 1) };
}

export class LayeredText {
  private constructor(
    private readonly text: string,
    private readonly layers: readonly Layer[],
  ) {}

  static *of(text: string): Steps<LayeredText> {
    const layers: Layer[] = [];
    while (layers.length < MAX_LAYERS) {
      const layer = yield* peel(layers.at(-1)?.text ?? text, ANY_ESCAPE);
      if (!layer) break;
      layers.push(layer);
    }
    return new LayeredText(text, layers);
  }

  /** The text itself, then what lies beneath each layer of its escapes. */
  get readings(): string[] {
    return [this.text, ...this.layers.map(({ text }) => text)];
  }

  /** Where a span of one of the `readings` lies in the text. */
  place<T extends Span>(span: T, reading: number): T {
    return this.layers
      .slice(0, reading)
      .reduceRight((inner, layer) => project(inner, layer.edges, layer.sourceEdges), span);
  }
}

/** Widens spans so that replacing them leaves no half of an escape behind, which would break a JSON string. */
export function* keepEscapesWhole<T extends Span>(text: string, spans: T[]): Steps<T[]> {
  const layer = spans.length > 0 && text.includes('\\') && (yield* peel(text, BACKSLASH_ESCAPE));
  return layer ? yield* mapInSteps(spans, (span) => project(span, layer.sourceEdges, layer.sourceEdges)) : spans;
}
