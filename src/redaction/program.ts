import { RE2JS } from 're2js';

/** An instruction of a compiled RE2 program. A test compares all that is built on this with re2js's own matcher. */
interface Instruction {
  readonly op: number;
  readonly out: number;
  readonly arg: number;
  readonly runes: ArrayLike<number>;
  matchRune(rune: number): boolean;
}

const OP = { alt: 1, altMatch: 2, assert: 4, fail: 5, match: 6, range: 8, rune: 9, any: 10, anyButNewline: 11 };
const ASSERT = { lineStart: 1, lineEnd: 2, textStart: 4, textEnd: 8, wordEdge: 16, noWordEdge: 32 };

/** All that an assertion can ask about a neighbouring character. */
const KIND = { other: 0, word: 1, newline: 2, none: 3 };
export const NO_RUNE = -1;

const ASCII_KINDS = Uint8Array.from({ length: 128 }, (_, code) =>
  code === 10 ? KIND.newline : /\w/.test(String.fromCharCode(code)) ? KIND.word : KIND.other,
);
export const kindOf = (rune: number): number =>
  rune === NO_RUNE ? KIND.none : rune < 128 ? (ASCII_KINDS[rune] as number) : KIND.other;

const assertionsBetween = (before: number, after: number): number =>
  (before === KIND.none ? ASSERT.textStart | ASSERT.lineStart : before === KIND.newline ? ASSERT.lineStart : 0) |
  (after === KIND.none ? ASSERT.textEnd | ASSERT.lineEnd : after === KIND.newline ? ASSERT.lineEnd : 0) |
  ((before === KIND.word) === (after === KIND.word) ? ASSERT.noWordEdge : ASSERT.wordEdge);

const isBranch = ({ op }: Instruction): boolean => op === OP.alt || op === OP.altMatch;
const readsRune = ({ op }: Instruction): boolean => op >= OP.range;

function accepts(instruction: Instruction, rune: number): boolean {
  if (instruction.op === OP.range) return instruction.matchRune(rune);
  if (instruction.op === OP.rune) return rune === instruction.runes[0];
  return instruction.op === OP.any || rune !== 10;
}

/** For each instruction, 1 if a match can be completed from it at some place in a text. */
export type Viable = Uint8Array;

/** A pattern as re2js compiles it, with the two steps that `Pattern` needs. */
export class Program {
  readonly start: number;
  readonly #code: readonly Instruction[];
  /** For each instruction, those that lead to it without reading a character. */
  readonly #sources: number[][];
  readonly #visits: Float64Array;
  #visit = 0;

  constructor(pattern: string) {
    const { inst, start } = RE2JS.compile(pattern).re2().prog as { inst: Instruction[]; start: number };
    this.start = start;
    this.#code = inst;
    this.#visits = new Float64Array(inst.length);
    this.#sources = inst.map(() => []);
    inst.forEach((instruction, at) => {
      if (readsRune(instruction) || instruction.op === OP.match || instruction.op === OP.fail) return;
      this.#sources[instruction.out]?.push(at);
      if (isBranch(instruction)) this.#sources[instruction.arg]?.push(at);
    });
  }

  get size(): number {
    return this.#code.length;
  }

  /** What is viable just before `rune`, given what is viable just after it. Nothing comes after the text's end. */
  stepBack(after: Viable | undefined, rune: number, kindBefore: number): Viable {
    const viable = new Uint8Array(this.size);
    const holding = assertionsBetween(kindBefore, kindOf(rune));
    const pending: number[] = [];
    this.#code.forEach((instruction, at) => {
      const reads = readsRune(instruction) && after?.[instruction.out] && accepts(instruction, rune);
      if (reads || instruction.op === OP.match) pending.push(at);
    });
    for (let at = pending.pop(); at !== undefined; at = pending.pop()) {
      if (viable[at]) continue;
      const { op, arg } = this.#code[at] as Instruction;
      if (op === OP.assert && (arg & ~holding) !== 0) continue;
      viable[at] = 1;
      for (const source of this.#sources[at] as number[]) pending.push(source);
    }
    return viable;
  }

  /** Takes the preferred viable path over one character. Returns where it goes on, or undefined if the match ends. */
  stepForward(from: number, viable: Viable): number | undefined {
    const visit = ++this.#visit;
    const pending = [from];
    for (let at = pending.pop(); at !== undefined; at = pending.pop()) {
      if (!viable[at] || this.#visits[at] === visit) continue;
      this.#visits[at] = visit;
      const instruction = this.#code[at] as Instruction;
      if (instruction.op === OP.match) break;
      if (readsRune(instruction)) return instruction.out;
      if (isBranch(instruction)) pending.push(instruction.arg);
      pending.push(instruction.out);
    }
    return undefined;
  }
}
