import { endsStep, runAtOnce, type Steps } from './steps.js';

/** A value in a JSON text. Offsets count UTF-16 code units. */
export interface JsonNode<State> {
  readonly parent: JsonNode<State> | undefined;
  readonly state: State;
  /** The member's name or the element's index. */
  readonly key: string;
  /** How many objects and arrays are around it. */
  readonly depth: number;
  /** Where the member's name starts, or else the value. */
  readonly from: number;
  readonly start: number;
  end: number;
  children: number;
}

export interface JsonVisitor<State> {
  readonly root: State;
  /** Makes a child's state from its parent's. */
  enter(parent: State, key: string, depth: number, isMember: boolean): State;
  /** Called when a value ends, so for children before their parent. */
  leave(node: JsonNode<State>): void;
}

export function isJson(text: string): boolean {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** The value of the string whose source text, quotes included, lies here. */
export function stringAt(text: string, start: number, end: number): string {
  const inner = text.slice(start + 1, end - 1);
  return inner.includes('\\') ? (JSON.parse(text.slice(start, end)) as string) : inner;
}

/** Where the string, number or literal that starts here ends. */
export function scalarEnd(text: string, start: number): number {
  let end = start + 1;
  if (text[start] !== '"') {
    while (end < text.length && !isFiller(text.charCodeAt(end)) && text[end] !== ']' && text[end] !== '}') end++;
    return end;
  }
  for (;;) {
    const quote = text.indexOf('"', end);
    let backslashes = 0;
    while (text[quote - backslashes - 1] === '\\') backslashes++;
    end = quote + 1;
    if (backslashes % 2 === 0) return end;
  }
}

/** White space, a comma, a colon or a byte order mark. */
const isFiller = (code: number): boolean => code <= 0x20 || code === 0x2c || code === 0x3a || code === 0xfeff;

function skipFiller(text: string, at: number): number {
  while (isFiller(text.charCodeAt(at))) at++;
  return at;
}

/**
 * Visits every value of a text that `isJson` has accepted, in one pass and without recursion. Stops and returns false
 * if objects and arrays nest deeper than `maxDepth`.
 */
export const walkJson = <State>(text: string, maxDepth: number, visitor: JsonVisitor<State>): boolean =>
  runAtOnce(walkInSteps(text, maxDepth, visitor));

export function* walkInSteps<State>(text: string, maxDepth: number, visitor: JsonVisitor<State>): Steps<boolean> {
  let turn = 0;
  let open: JsonNode<State> | undefined;
  let at = 0;
  do {
    if (endsStep(turn++)) yield;
    const from = skipFiller(text, at);
    if (open && (text[from] === '}' || text[from] === ']')) {
      open.end = at = from + 1;
      visitor.leave(open);
      open = open.parent;
      continue;
    }
    const isMember = open !== undefined && text[open.start] === '{';
    const keyEnd = isMember ? scalarEnd(text, from) : from;
    const key = isMember ? stringAt(text, from, keyEnd) : open ? String(open.children++) : '';
    const start = skipFiller(text, keyEnd);
    const depth: number = open ? open.depth + 1 : 0;
    const state: State = open ? visitor.enter(open.state, key, depth, isMember) : visitor.root;
    const node: JsonNode<State> = { parent: open, state, key, depth, from, start, end: start, children: 0 };
    if (text[start] === '{' || text[start] === '[') {
      if (depth >= maxDepth) return false;
      open = node;
      at = start + 1;
    } else {
      node.end = at = scalarEnd(text, start);
      visitor.leave(node);
    }
  } while (open);
  return true;
}
