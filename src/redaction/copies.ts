import { addTo } from '../core/lists.js';
import { endsStep, mapInSteps, runAtOnce, type Steps } from '../core/steps.js';
import { FoldedSearch, MIN_FOLDED_LENGTH, standsAt } from './folded-search.js';
import { formsOf, SHARED, type Form } from './forms.js';
import { keepEscapesWhole, LayeredText } from './layers.js';
import { mergeInSteps, type Span } from './spans.js';

export interface Copy extends Span {
  /** Which of the values this is a copy of. */
  readonly index: number;
}

/** From this many characters on, separators aside, any match counts. */
const DISTINCTIVE_LENGTH = 8;
/** From this many characters on, a literal match counts even inside a longer word. */
const LITERAL_LENGTH = 6;

/** Two digits, or two letters of a script that puts spaces between words. */
const JOINED = /^(?:\p{Nd}{2}|[\p{Lu}\p{Ll}]{2})$/u;
const splitsWord = (text: string, at: number): boolean => at > 0 && JOINED.test(text.slice(at - 1, at + 1));

/** Whether a match is more than a short value turning up by chance. */
function isCopy({ needle, encoding }: Form, text: string, start: number, end: number): boolean {
  if (needle.length >= DISTINCTIVE_LENGTH) return true;
  if (encoding !== 'none') return standsAt(needle, text, start, true);
  if (needle.text.length >= LITERAL_LENGTH && text.slice(start, end) === needle.text) return true;
  return !splitsWord(text, start) && !splitsWord(text, end);
}

/** What may stand for a character at the edge of a copy, besides itself. */
const STAND_INS: Record<string, RegExp> = { [SHARED]: /[\w+/-]/, '+': /-/, '/': /_/, ' ': /\+/ };

/** How many characters, going from `from` by `step`, belong to the edge of a copy. A line may wrap within it. */
function reach(text: string, from: number, step: 1 | -1, edge: string): number {
  let taken = 0;
  for (let index = 0; index < edge.length; index++) {
    const wanted = edge.charAt(step > 0 ? index : edge.length - 1 - index);
    for (let ahead = taken; ; ahead++) {
      const seen = text.charAt(from + ahead * step);
      if ((seen === wanted && seen !== SHARED) || STAND_INS[wanted]?.test(seen)) {
        taken = ahead + 1;
        break;
      }
      if (!/\s/.test(seen)) return taken;
    }
  }
  return taken;
}

/**
 * Finds copies of known values: literal, spaced, hyphenated, re-cased, escaped, in hex or in base64. Time is linear in
 * the text and hardly depends on the number of values. docs/redaction.md gives the rules.
 */
export class CopyFinder {
  readonly #folded = new FoldedSearch<Form>();
  /** Forms too short for the folded search, which are matched exactly, and their lengths by first character. */
  readonly #tiny = new Map<string, Form[]>();
  readonly #tinyLengths = new Map<string, number[]>();
  #values = 0;

  constructor(values: readonly string[] = []) {
    for (const value of values) runAtOnce(this.add(value));
  }

  /** The value takes the next index. */
  *add(value: string): Steps<void> {
    for (const form of formsOf(value, this.#values++)) {
      const { text, length } = form.needle;
      if (length >= MIN_FOLDED_LENGTH) this.#folded.add(form);
      else {
        addTo(this.#tiny, text, form);
        const first = text.charAt(0);
        if (!this.#tinyLengths.get(first)?.includes(text.length)) addTo(this.#tinyLengths, first, text.length);
      }
      yield;
    }
  }

  /** Sorted, and never overlapping: copies that overlap become one, under the index of the longest. */
  find(text: string): Copy[] {
    return runAtOnce(this.findInSteps(text));
  }

  /** A finder searches one text at a time. */
  *findInSteps(text: string): Steps<Copy[]> {
    const layered = yield* LayeredText.of(text);
    let copies: Copy[] = [];
    for (const [depth, reading] of layered.readings.entries()) {
      const found = yield* this.#search(reading);
      if (found.length) copies = copies.concat(yield* mapInSteps(found, (copy) => layered.place(copy, depth)));
    }
    return copies.length ? yield* mergeInSteps(yield* keepEscapesWhole(text, copies)) : copies;
  }

  *#search(text: string): Steps<Copy[]> {
    const copies: { index: number; start: number; end: number }[] = [];
    yield* this.#folded.search(text, (form, first, last) => {
      const start = first - reach(text, first - 1, -1, form.lead);
      const end = last + reach(text, last, 1, form.trail);
      if (!isCopy(form, text, start, end)) return;
      const previous = copies.at(-1);
      if (previous?.index === form.index && previous.start <= start && start < previous.end) {
        previous.end = Math.max(previous.end, end);
      } else copies.push({ index: form.index, start, end });
    });
    if (this.#tiny.size === 0) return copies;
    for (let start = 0; start < text.length; start++) {
      if (endsStep(start)) yield;
      for (const length of this.#tinyLengths.get(text.charAt(start)) ?? []) {
        const end = start + length;
        const forms = end <= text.length ? this.#tiny.get(text.slice(start, end)) : undefined;
        const form = forms?.find((each) => isCopy(each, text, start, end));
        if (form) copies.push({ index: form.index, start, end });
      }
    }
    return copies;
  }
}
