// Puts the lines of several files into one order, so that archives and exports can be given as they come and may overlap.
import { peekCheckpoint, peekSeal } from '../checkpoint.js';
import { parseLine, type Line } from '../lines.js';

export interface EvidenceFile {
  readonly name?: string;
  readonly lines: AsyncIterable<string> | Iterable<string>;
}

export interface SourceLine {
  readonly file: string | undefined;
  readonly line: number;
  readonly text: string;
  readonly parsed: Line | undefined;
  /** Whether its file ends with it. */
  last: boolean;
}

/** Reads one line ahead. Nothing here is verified: a line that lies about its place is found out further on. */
class Cursor {
  current: SourceLine | undefined;
  /** The last restore, the checkpoint, and the line within it. */
  order: [number, number, number] = [0, 0, 0];
  /** Unset in an export of one task. */
  tenant: string | undefined;
  readonly #lines: AsyncIterator<string> | Iterator<string>;
  #ahead: SourceLine | undefined;
  #number = 0;

  constructor(private readonly file: EvidenceFile) {
    const { lines } = file;
    this.#lines = Symbol.asyncIterator in lines ? lines[Symbol.asyncIterator]() : lines[Symbol.iterator]();
  }

  async advance(): Promise<void> {
    const current = (this.current = this.#number === 0 ? await this.#read() : this.#ahead);
    if (!current) return;
    this.#ahead = await this.#read();
    current.last = !this.#ahead;
    this.order[2]++;
    try {
      if (current.parsed) this.#locate(current.parsed);
    } catch {
      // It keeps its place after the line before.
    }
  }

  #locate({ kind, jws }: Line): void {
    if (kind === 'checkpoint') {
      const { tenant, restoredAt, number } = peekCheckpoint(jws);
      [this.tenant, this.order] = [tenant, [restoredAt, number, 0]];
    } else if (kind === 'seal') {
      const seal = peekSeal(jws);
      if ('checkpoint' in seal)
        [this.tenant, this.order] = [seal.tenant, [seal.restoredAt, seal.checkpoint, 2 ** 52 + seal.time]];
    }
  }

  async #read(): Promise<SourceLine | undefined> {
    for (let next; !(next = await this.#lines.next()).done;) {
      this.#number++;
      const text = next.value.trim();
      if (text) return { file: this.file.name, line: this.#number, text, parsed: parseLine(text), last: false };
    }
    return undefined;
  }
}

const compare = ({ order: a }: Cursor, { order: b }: Cursor): number => a[0] - b[0] || a[1] - b[1] || a[2] - b[2];

/** A line that several files have in the same place comes out once. */
async function* merge(cursors: Cursor[]): AsyncGenerator<SourceLine> {
  cursors.sort(compare);
  for (let first; (first = cursors[0])?.current;) {
    const { current } = first;
    yield current;
    let tied = 1;
    for (let other; (other = cursors[tied]) && compare(first, other) === 0;) tied++;
    for (const cursor of cursors.splice(0, tied)) {
      if (cursor.current?.text === current.text) await cursor.advance();
      if (!cursor.current) continue;
      const place = cursors.findIndex((other) => compare(cursor, other) <= 0);
      cursors.splice(place < 0 ? cursors.length : place, 0, cursor);
    }
  }
}

/** One stream for each tenant, and one for each file that holds a single task or nothing. */
export async function streamsOf(files: readonly EvidenceFile[]): Promise<AsyncIterable<SourceLine>[]> {
  const groups = new Map<string | Cursor, Cursor[]>();
  for (const file of files) {
    const cursor = new Cursor(file);
    await cursor.advance();
    const key = cursor.tenant ?? cursor;
    groups.set(key, [...(groups.get(key) ?? []), cursor]);
  }
  return [...groups.values()].map(merge);
}
