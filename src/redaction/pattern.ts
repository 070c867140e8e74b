// RE2 finds one match in linear time, but all matches in quadratic time: on "aaaa...", `a*b|a` reads to the end for
// each one. Nor can its search be paused. So re2js only compiles here. A backward pass over the text works out which
// instructions can still lead to a match at each place, and a forward pass then never takes a wrong turn.
import type { Steps } from '../core/steps.js';
import { kindOf, NO_RUNE, Program, type Viable } from './program.js';
import type { Span } from './spans.js';

/** A state of the backward pass. States and their transitions are made on first use. */
interface State {
  readonly viable: Viable;
  readonly startsMatch: boolean;
  /** By character and by the kind of the one before it: ASCII in the array, the rest in the map. */
  ascii: (State | undefined)[];
  readonly beyond: Map<number, State>;
}

const ASCII_KEYS = 128 * 4;
const MAX_STATES = 512;
const MAX_TRANSITIONS = 32_768;
/** Instructions times characters in one step, if every character needs a new state. */
const STEP_COST = 1 << 16;

const isTrailAt = (text: string, at: number): boolean => at > 0 && (text.codePointAt(at - 1) ?? 0) > 0xffff;

/** An RE2 pattern whose matches are all found in time linear in the text. */
export class Pattern {
  readonly #program: Program;
  readonly #states = new Map<string, State>();
  /** The state at the end of a text, by the kind of its last character. */
  #endings: State[] = [];
  #transitions = 0;

  constructor(source: string) {
    this.#program = new Program(source);
  }

  /** RE2's matches, in order and without the empty ones. It stops after `limit`. */
  *findAll(text: string, limit: number): Steps<Span[]> {
    const blockLength = Math.min(1024, Math.max(64, Math.floor(STEP_COST / this.#program.size)));
    // Only the state at each block's end is kept. The others are worked out again for blocks that hold a match.
    const blocks: { start: number; end: number; last: State; startsMatch: boolean }[] = [];
    const lastKind = kindOf(text.codePointAt(text.length - 1) ?? NO_RUNE);
    let last = (this.#endings[lastKind] ??= this.#intern(this.#program.stepBack(undefined, NO_RUNE, lastKind)));
    for (let end = text.length; end > 0;) {
      let start = Math.max(0, end - blockLength);
      if (isTrailAt(text, start)) start--;
      const { first, startsMatch } = this.#readBack(text, start, end, last);
      blocks.push({ start, end, last, startsMatch });
      [end, last] = [start, first];
      yield;
    }

    const states: State[] = [];
    const matches: Span[] = [];
    let next: number | undefined;
    let matchStart = 0;
    for (const block of blocks.reverse()) {
      if (next === undefined && !block.startsMatch) continue;
      this.#readBack(text, block.start, block.end, block.last, states);
      for (let at = block.start; at < block.end; at++) {
        if (isTrailAt(text, at)) continue;
        const { viable, startsMatch } = states[block.end - at - 1] as State;
        if (next !== undefined) {
          next = this.#program.stepForward(next, viable);
          if (next === undefined && matches.push({ start: matchStart, end: at }) >= limit) return matches;
        }
        if (next === undefined && startsMatch) {
          next = this.#program.stepForward(this.#program.start, viable);
          matchStart = at;
        }
      }
      yield;
    }
    if (next !== undefined) matches.push({ start: matchStart, end: text.length });
    return matches;
  }

  /** Returns the state at `start`, and whether a match can start on the way. `states` gets the one before each character, last first. */
  #readBack(text: string, start: number, end: number, state: State, states?: State[]) {
    let startsMatch = false;
    for (let at = end - 1; at >= start; at--) {
      let rune = text.charCodeAt(at);
      if (rune >= 0xdc00 && isTrailAt(text, at)) {
        if (states) states[end - at - 1] = state;
        rune = text.codePointAt(--at) as number;
      }
      const kindBefore = kindOf(at > 0 ? text.charCodeAt(at - 1) : NO_RUNE);
      const key = rune * 4 + kindBefore;
      state = (key < ASCII_KEYS ? state.ascii[key] : state.beyond.get(key)) ?? this.#learn(state, key);
      if (states) states[end - at - 1] = state;
      startsMatch ||= state.startsMatch;
    }
    return { first: state, startsMatch };
  }

  #learn(after: State, key: number): State {
    if (this.#states.size >= MAX_STATES || ++this.#transitions > MAX_TRANSITIONS) this.#forget();
    const state = this.#intern(this.#program.stepBack(after.viable, key >> 2, key & 3));
    if (key >= ASCII_KEYS) after.beyond.set(key, state);
    else after.ascii[key] = state;
    return state;
  }

  #intern(viable: Viable): State {
    const name = Buffer.from(viable).toString('latin1');
    let state = this.#states.get(name);
    if (!state) {
      state = { viable, startsMatch: viable[this.#program.start] === 1, ascii: [], beyond: new Map() };
      this.#states.set(name, state);
    }
    return state;
  }

  /** Cuts the links too, so that a scan that still holds one state does not keep them all. */
  #forget(): void {
    for (const state of this.#states.values()) {
      state.ascii = [];
      state.beyond.clear();
    }
    this.#states.clear();
    this.#endings = [];
    this.#transitions = 0;
  }
}
