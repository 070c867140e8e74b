// JSON handled as text, so that numbers and strings stay exactly as they were sent.
import { isJson, stringAt, walkInSteps, walkJson } from './json-walk.js';
import { runAtOnce, type Steps } from './steps.js';

/** How deep a document may nest for `locate`, `omit` and `members`. */
const MAX_JSON_DEPTH = 512;

export interface Located {
  /** The pattern that matched. */
  readonly pointer: string;
  /** The member's name or the element's index. */
  readonly key: string;
  /** The value's source text lies here, with the quotes of a string. */
  readonly start: number;
  readonly end: number;
  /** Decoded if it is a string, else the source text. */
  readonly value: string;
  readonly isString: boolean;
}

interface Pattern {
  readonly pointer: string;
  readonly steps: readonly string[];
}

/** The member names and indexes of a JSON pointer. */
export const pointerSegments = (pointer: string): string[] =>
  pointer
    .split('/')
    .slice(1)
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'));

const parsePointers = (pointers: readonly string[]): Pattern[] =>
  [...new Set(pointers)].map((pointer) => ({ pointer, steps: pointerSegments(pointer) }));

/** The patterns that lead on to the child `key`, at `depth`. */
const follow = (patterns: readonly Pattern[], key: string, depth: number): readonly Pattern[] =>
  patterns.length ? patterns.filter(({ steps }) => steps[depth - 1] === key || steps[depth - 1] === '*') : patterns;

export const isDocument = (text: string): boolean => isJson(text.startsWith('\uFEFF') ? text.slice(1) : text);

/** Why the text is not strict JSON that every parser reads alike, if it is not. The cause never quotes the text. */
export function checkJson(text: string, { maxDepth }: { readonly maxDepth: number }): string | undefined {
  if (!isJson(text)) return 'it is not valid JSON';
  const LONE_SURROGATE = 'it holds a lone surrogate';
  if (!text.isWellFormed()) return LONE_SURROGATE;
  const escapesSurrogates = /\\ud[89a-f]/i.test(text);
  let cause: string | undefined;
  const fits = walkJson<{ keys?: Set<string> }>(text, maxDepth, {
    root: {},
    enter(parent, key, _depth, isMember) {
      if (isMember) {
        if (parent.keys?.has(key)) cause ??= 'an object has the same key twice';
        if (escapesSurrogates && !key.isWellFormed()) cause ??= LONE_SURROGATE;
        (parent.keys ??= new Set()).add(key);
      }
      return {};
    },
    leave({ start, end }) {
      if (escapesSurrogates && text[start] === '"' && !stringAt(text, start, end).isWellFormed()) {
        cause ??= LONE_SURROGATE;
      }
    },
  });
  return fits ? cause : `it nests deeper than ${maxDepth} levels`;
}

/**
 * The values at these pointers (RFC 6901, with `*` for any member or element), in the order in which they start. Every
 * duplicate of a key matches. Returns undefined if the text is not JSON or nests too deep.
 */
export const locate = (text: string, pointers: readonly string[]): Located[] | undefined =>
  runAtOnce(locateInSteps(text, pointers));

export function* locateInSteps(text: string, pointers: readonly string[]): Steps<Located[] | undefined> {
  if (!isDocument(text)) return undefined;
  const found: Located[] = [];
  const fits = yield* walkInSteps<readonly Pattern[]>(text, MAX_JSON_DEPTH, {
    root: parsePointers(pointers),
    enter: follow,
    leave({ state, key, depth, start, end }) {
      for (const { pointer, steps } of state) {
        if (steps.length !== depth) continue;
        const isString = text[start] === '"';
        const value = isString ? stringAt(text, start, end) : text.slice(start, end);
        found.push({ pointer, key, start, end, value, isString });
      }
    },
  });
  return fits ? found.sort((a, b) => a.start - b.start) : undefined;
}

interface Omission {
  readonly patterns: readonly Pattern[];
  readonly omitted: boolean;
  lastChildEnd?: number;
  keepsChild?: boolean;
}

/**
 * Removes the members and elements at these pointers, each with its comma, and leaves every other byte. Omitting the
 * whole document leaves `null`. Returns undefined where `locate` does.
 */
export const omit = (text: string, pointers: readonly string[]): string | undefined =>
  runAtOnce(omitInSteps(text, pointers));

export function* omitInSteps(text: string, pointers: readonly string[]): Steps<string | undefined> {
  if (!isDocument(text)) return undefined;
  const cuts: [number, number][] = [];
  const fits = yield* walkInSteps<Omission>(text, MAX_JSON_DEPTH, {
    root: { patterns: parsePointers(pointers), omitted: false },
    enter(parent, key, depth) {
      const patterns = follow(parent.patterns, key, depth);
      const omitted = patterns.some(({ steps }) => steps.length === depth);
      return { patterns: omitted ? [] : patterns, omitted };
    },
    leave({ state: { omitted }, parent, from, end }) {
      if (!parent) return;
      const siblings = parent.state;
      if (siblings.lastChildEnd && (omitted || !siblings.keepsChild)) cuts.push([siblings.lastChildEnd, from]);
      if (omitted) cuts.push([from, end]);
      else siblings.keepsChild = true;
      siblings.lastChildEnd = end;
    },
  });
  if (!fits) return undefined;
  if (pointers.includes('')) return 'null';
  yield;
  cuts.sort((a, b) => a[0] - b[0]).push([text.length, text.length]);
  return cuts.map(([start], index) => text.slice(cuts[index - 1]?.[1], start)).join('');
}

/** An object's members as source text; of duplicates, the last. Anything but a JSON object has none. */
export function members(text: string): Map<string, string> {
  const found = /^\s*\{/.test(text) ? locate(text, ['/*']) : undefined;
  return new Map(found?.map(({ key, start, end }) => [key, text.slice(start, end)]));
}
