// An export is JSON Lines. Each line is an object with one member, whose name says what its compact JWS is.
import { UsageError } from '../core/errors.js';

const KINDS = ['event', 'checkpoint', 'seal'] as const;
export type LineKind = (typeof KINDS)[number];

export interface Line {
  readonly kind: LineKind;
  readonly jws: string;
}

/** Above the largest event that fits the broker's default message size. */
const MAX_LINE_LENGTH = 48 * 2 ** 20;

export const formatLine = (kind: LineKind, jws: string): string => JSON.stringify({ [kind]: jws });

export function parseLine(text: string): Line | undefined {
  try {
    const [[name, jws] = [], ...others] = Object.entries(JSON.parse(text.trim()) as Record<string, unknown>);
    const kind = KINDS.find((known) => known === name);
    return kind && typeof jws === 'string' && others.length === 0 ? { kind, jws } : undefined;
  } catch {
    return undefined;
  }
}

/** Whether the text is how a line begins, as a write that was cut short leaves it. */
export function isTorn(text: string): boolean {
  const openings = KINDS.map((kind) => `{"${kind}":"`);
  return openings.some((opening) => opening.startsWith(text)) || /^\{"(event|checkpoint|seal)":"[\w.-]*"?$/.test(text);
}

/** The lines of a stream of text. `name` is for the error that refuses an endless one. */
export async function* splitLines(chunks: AsyncIterable<string>, name: string): AsyncGenerator<string> {
  let rest = '';
  for await (const chunk of chunks) {
    const lines = chunk.split('\n');
    lines[0] = rest + lines[0];
    if (lines[0].length > MAX_LINE_LENGTH) throw new UsageError(`${name} has a line of over 48 MiB: it is no export`);
    rest = lines.pop() ?? '';
    yield* lines;
  }
  if (rest) yield rest;
}
