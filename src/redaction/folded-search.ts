// Finds many strings at once whatever their case and separators, by Rabin-Karp. Unlike an automaton it costs next to
// nothing to build, which matters because a search is often built for one short reply.
import { addTo } from '../core/lists.js';
import type { Steps } from '../core/steps.js';

/** What people and encoders put between characters, and the letters in which base64 and base64url differ. */
const SEPARATORS = /[\s\p{Cc}\p{Cf}\p{Pd}\u2212_+/\\]/u;
const SEPARATOR = 0xffff;

const foldedCodes = new Uint16Array(0x10000);

function learn(code: number): number {
  const character = String.fromCharCode(code);
  const lower = character.toUpperCase().toLowerCase();
  return (foldedCodes[code] = SEPARATORS.test(character) ? SEPARATOR : lower.length === 1 ? lower.charCodeAt(0) : code);
}

const fold = (code: number): number => foldedCodes[code] || learn(code);

export const isSeparatorAt = (text: string, at: number): boolean => fold(text.charCodeAt(at)) === SEPARATOR;

/** The fewest characters, separators aside, that can be searched for. */
export const MIN_FOLDED_LENGTH = 4;

const BASE = 0x01000193;
const FILTER_BITS = 16;
/** Characters read in one step. A comparison counts as several. */
const STEP_COST = 1 << 15;
const COMPARISON_COST = 16;

const extendHash = (hash: number, code: number): number => (Math.imul(hash, BASE) + code) | 0;
/** Shifting by 8 leaves only the last four characters in the 32 bits. */
const extendTail = (tail: number, code: number): number => (tail << 8) ^ code;
const slotOf = (tail: number): number => Math.imul(tail, 0x9e3779b1) >>> (32 - FILTER_BITS);
/** Keeps a key among V8's small integers. */
const keyOf = (hash: number): number => hash >> 2;

export interface Needle {
  readonly text: string;
  /** The number of characters that are not separators. */
  readonly length: number;
  readonly hash: number;
  readonly tail: number;
  /** BASE to the power of `length`. */
  readonly power: number;
}

export function needleOf(text: string): Needle {
  let [length, hash, tail, power] = [0, 0, 0, 1];
  for (let at = 0; at < text.length; at++) {
    const code = fold(text.charCodeAt(at));
    if (code === SEPARATOR) continue;
    length++;
    hash = extendHash(hash, code);
    tail = extendTail(tail, code);
    power = Math.imul(power, BASE);
  }
  return { text, length, hash, tail, power };
}

/** Whether the needle stands at `at`, whatever the separators, and unless `sameCase` whatever the case. */
export function standsAt(needle: Needle, text: string, at: number, sameCase = false): boolean {
  for (let index = 0; index < needle.text.length; index++) {
    if (isSeparatorAt(needle.text, index)) continue;
    while (at < text.length && isSeparatorAt(text, at)) at++;
    const [wanted, seen] = [needle.text.charCodeAt(index), text.charCodeAt(at++)];
    if (wanted !== seen && (sameCase || fold(wanted) !== fold(seen))) return false;
  }
  return true;
}

interface Cursor<T> {
  at: number;
  tail: number;
  /** How far the rings have been filled, with the count and the hash of what has gone into them. */
  hashedUpTo: number;
  count: number;
  hash: number;
  readonly matchedUpTo: Map<T, number>;
}

/** Moves the cursor past the next character at which a needle may end, and says whether there is one before `stop`. */
function skip(text: string, cursor: { at: number; tail: number }, stop: number, filter: Int32Array): boolean {
  let { at, tail } = cursor;
  let found = 0;
  while (found === 0 && at < stop) {
    const code = fold(text.charCodeAt(at++));
    // All ones unless it is a separator. A branch would be mispredicted at every word.
    const counts = (code - SEPARATOR) >> 31;
    tail = (extendTail(tail, code) & counts) | (tail & ~counts);
    const slot = slotOf(tail);
    found = (filter[slot >>> 5] as number) & (1 << slot) & counts;
  }
  cursor.at = at;
  cursor.tail = tail;
  return found !== 0;
}

const NO_RING = new Int32Array(0);

export class FoldedSearch<T extends { readonly needle: Needle }> {
  /** One bit for each way in which a needle can end. Nearly every character of a text stops here. */
  readonly #filter = new Int32Array(1 << (FILTER_BITS - 5));
  /** For each bit of the filter, one needle of each length. */
  readonly #shapes = new Map<number, Needle[]>();
  readonly #byHash = new Map<number, T[]>();
  /** Rings that hold, for the latest characters, each one's offset and the hash of all that came before it. */
  #offsets = NO_RING;
  #hashes = NO_RING;
  #longest = 1;

  add(entry: T): void {
    const { length, hash, tail } = entry.needle;
    const slot = slotOf(tail);
    this.#filter[slot >>> 5] = (this.#filter[slot >>> 5] as number) | (1 << slot);
    if (!this.#shapes.get(slot)?.some((shape) => shape.length === length)) addTo(this.#shapes, slot, entry.needle);
    addTo(this.#byHash, keyOf(hash), entry);
    this.#longest = Math.max(this.#longest, length);
  }

  /**
   * Reports every match, from its first to its last character that is no separator. Matches may overlap. One search
   * must end before the next begins, since they share the rings.
   */
  *search(text: string, report: (entry: T, start: number, end: number) => void): Steps<void> {
    if (this.#offsets.length <= this.#longest) {
      this.#offsets = new Int32Array(1 << (32 - Math.clz32(this.#longest)));
      this.#hashes = new Int32Array(this.#offsets.length);
    }
    const cursor: Cursor<T> = { at: 0, tail: 0, hashedUpTo: 0, count: 0, hash: 0, matchedUpTo: new Map() };
    while (this.#advance(text, cursor, report) < text.length) yield;
  }

  /** Does one step's work, and returns how far it has come. */
  #advance(text: string, cursor: Cursor<T>, report: (entry: T, start: number, end: number) => void): number {
    const mask = this.#offsets.length - 1;
    let stop = Math.min(text.length, cursor.at + STEP_COST);
    while (skip(text, cursor, stop, this.#filter)) {
      this.#fillRings(text, cursor);
      const { at: end, tail, count, hash, matchedUpTo } = cursor;
      for (const { length, power } of this.#shapes.get(slotOf(tail)) ?? []) {
        stop -= COMPARISON_COST;
        if (length > count) continue;
        const start = this.#offsets[(count - length) & mask] as number;
        const own = hash - Math.imul(this.#hashes[(count - length) & mask] as number, power);
        for (const entry of this.#byHash.get(keyOf(own)) ?? []) {
          stop -= COMPARISON_COST;
          if (entry.needle.length !== length) continue;
          // A match that overlaps the last is taken on its hash: comparing each would be quadratic on "aaaa...".
          if (start >= (matchedUpTo.get(entry) ?? 0) && !standsAt(entry.needle, text, start)) continue;
          matchedUpTo.set(entry, end);
          report(entry, start, end);
        }
      }
    }
    return cursor.at;
  }

  /** Brings the rings up to the cursor, from no further back than the longest needle reaches. No character goes in twice. */
  #fillRings(text: string, cursor: Cursor<T>): void {
    const mask = this.#offsets.length - 1;
    let { at, count, hash } = cursor;
    for (let wanted = this.#longest; wanted > 0 && at > cursor.hashedUpTo;) if (!isSeparatorAt(text, --at)) wanted--;
    for (; at < cursor.at; at++) {
      const code = fold(text.charCodeAt(at));
      if (code === SEPARATOR) continue;
      this.#offsets[count & mask] = at;
      this.#hashes[count++ & mask] = hash;
      hash = extendHash(hash, code);
    }
    cursor.hashedUpTo = at;
    cursor.count = count;
    cursor.hash = hash;
  }
}
