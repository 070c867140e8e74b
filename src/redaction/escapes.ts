import type { Span } from './spans.js';

const CONTINUATION = '%[89ab][\\da-f]';

/** The ways in which one character is written as several, as case-insensitive patterns. */
const SYNTAX = {
  backslash: String.raw`\\(?:u[\da-f]{4}|x[\da-f]{2}|["'\\/bfnrt])`,
  percent: `%(?:[cd][\\da-f]${CONTINUATION}|e[\\da-f](?:${CONTINUATION}){2}|f[0-4](?:${CONTINUATION}){3}|[\\da-f]{2})`,
  entity: String.raw`&(?:#\d{1,7}|#x[\da-f]{1,6}|[a-z]{2,16});`,
};

export const EACH_ESCAPE = Object.values(SYNTAX).map((source) => new RegExp(source, 'gi'));
export const BACKSLASH_ESCAPE = new RegExp(SYNTAX.backslash, 'gi');
export const ANY_ESCAPE = new RegExp(Object.values(SYNTAX).join('|'), 'gi');

/** How many layers of escapes are undone. */
export const MAX_LAYERS = 3;

const AFTER_BACKSLASH: Record<string, string> = { b: '\b', f: '\f', n: '\n', r: '\r', t: '\t' };

const named = (names: string, character: (index: number) => string) =>
  names.split(' ').map((name, index) => [`&${name};`, character(index)] as const);

/** HTML's names for ASCII and Latin-1 characters. */
const ENTITIES = new Map<string, string>([
  ...named(
    'Tab NewLine excl quot num dollar percnt amp apos lpar rpar ast plus comma period sol colon semi lt equals gt ' +
      'quest commat lsqb lbrack bsol rsqb rbrack Hat lowbar grave lcub lbrace verbar vert rcub rbrace euro',
    (index) => '\t\n!"#$%&\'()*+,./:;<=>?@[[\\]]^_`{{||}}€'.charAt(index),
  ),
  ...named(
    'nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr deg plusmn sup2 sup3 acute ' +
      'micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest Agrave Aacute Acirc Atilde Auml Aring ' +
      'AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml ETH Ntilde Ograve Oacute Ocirc Otilde Ouml ' +
      'times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN szlig agrave aacute acirc atilde auml aring aelig ccedil ' +
      'egrave eacute ecirc euml igrave iacute icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash ' +
      'ugrave uacute ucirc uuml yacute thorn yuml',
    (index) => String.fromCharCode(0xa0 + index),
  ),
]);

function decode(escape: string): string | undefined {
  if (escape[0] === '\\') {
    const letter = escape.charAt(1);
    if (escape.length > 2) return String.fromCharCode(parseInt(escape.slice(2), 16));
    return AFTER_BACKSLASH[letter] ?? (letter >= 'B' && letter <= 'T' ? undefined : letter);
  }
  if (escape[0] === '%') {
    if (escape.length === 3) return String.fromCharCode(parseInt(escape.slice(1), 16));
    return Buffer.from(escape.replaceAll('%', ''), 'hex').toString();
  }
  if (escape[1] !== '#') return ENTITIES.get(escape);
  const codePoint = Number(`0${escape.slice(2, -1)}`);
  return codePoint <= 0x10ffff ? String.fromCodePoint(codePoint) : undefined;
}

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

/** A text with one layer of escapes undone, which knows where each of its characters came from. */
export class Unescaped {
  readonly text: string;
  /** The start and the end of each escape in turn, in the source and in `text`. */
  readonly #sourceEdges: number[] = [];
  readonly #edges: number[] = [];

  constructor(
    readonly source: string,
    escapes: RegExp,
  ) {
    let shrunk = 0;
    this.text = source.replace(escapes, (escape, at: number) => {
      const character = decode(escape);
      if (character === undefined) return escape;
      this.#sourceEdges.push(at, at + escape.length);
      this.#edges.push(at - shrunk, at - shrunk + character.length);
      shrunk += escape.length - character.length;
      return character;
    });
  }

  get changed(): boolean {
    return this.#edges.length > 0;
  }

  /** Where a span of `text` lies in the source. */
  toSource<T extends Span>(span: T): T {
    return this.#project(span, this.#edges);
  }

  /** Widens a span of the source so that it cuts no escape in two. */
  widen<T extends Span>(span: T): T {
    return this.#project(span, this.#sourceEdges);
  }

  #project<T extends Span>(span: T, edges: readonly number[]): T {
    const place = (character: number, side: 0 | 1): number => {
      const last = countUpTo(edges, character) - 1;
      if (last % 2 === 0) return this.#sourceEdges[last + side] as number;
      return character + side + (last < 0 ? 0 : (this.#sourceEdges[last] as number) - (edges[last] as number));
    };
    return { ...span, start: place(span.start, 0), end: place(span.end - 1, 1) };
  }
}

const mayHoldEscapes = (text: string): boolean => text.includes('\\') || text.includes('%') || text.includes('&');

/** Undoes one layer of escapes, if the text has any. */
export function unescape(text: string, escapes: RegExp): Unescaped | undefined {
  const layer = mayHoldEscapes(text) ? new Unescaped(text, escapes) : undefined;
  return layer?.changed ? layer : undefined;
}

/** What `search` finds in the text and beneath each layer of its escapes, as spans of the text. They may overlap. */
export function searchLayers<T extends Span>(text: string, search: (text: string) => T[], layers = MAX_LAYERS): T[] {
  const found = search(text);
  const layer = layers > 0 && unescape(text, ANY_ESCAPE);
  if (!layer) return found;
  return found.concat(searchLayers(layer.text, search, layers - 1).map((span) => layer.toSource(span)));
}

/** Widens spans so that replacing them leaves no half of an escape behind, which would break a JSON string. */
export function keepEscapesWhole<T extends Span>(text: string, spans: T[]): T[] {
  const layer = spans.length > 0 && unescape(text, BACKSLASH_ESCAPE);
  return layer ? spans.map((span) => layer.widen(span)) : spans;
}
