// A file that evidence is appended to. It is its own cursor: its last lines say where to go on.
import { open, type FileHandle } from 'node:fs/promises';
import { dirname } from 'node:path';
import { sha256 } from '../../core/digest.js';
import { messageOf, quote, UsageError } from '../../core/errors.js';
import { unverifiedPayload } from '../../core/jws.js';
import { peekCheckpoint, peekSeal } from '../../evidence/checkpoint.js';
import type { Envelope } from '../../evidence/events.js';
import { isTorn, parseLine } from '../../evidence/lines.js';
import type { EvidenceCursor } from '../../gen/phaselock/v1/orchestrator.js';
import { syncFolder } from '../replace-file.js';

const CHUNK = 2 ** 16;
const NEWLINE = 0x0a;

/** From the end of the file to its start, with the offset of each. The first is what follows the last line end. */
async function* linesBackward(file: FileHandle, size: number): AsyncGenerator<{ text: string; offset: number }> {
  let parts: Buffer[] = [];
  for (let end = size; end > 0; end -= CHUNK) {
    const start = Math.max(0, end - CHUNK);
    let { buffer } = await file.read(Buffer.alloc(end - start), 0, end - start, start);
    for (let at; (at = buffer.lastIndexOf(NEWLINE)) >= 0; buffer = buffer.subarray(0, at), parts = []) {
      yield { text: Buffer.concat([buffer.subarray(at + 1), ...parts]).toString(), offset: start + at + 1 };
    }
    parts.unshift(buffer);
  }
  yield { text: Buffer.concat(parts).toString(), offset: 0 };
}

interface Tail {
  /** The length of the file without a torn last line. */
  intact: number;
  lacksLineEnd: boolean;
  cursor?: EvidenceCursor;
}

async function readTail(file: FileHandle, size: number, tenant: string): Promise<Tail> {
  const tail: Tail = { intact: size, lacksLineEnd: false };
  let lastEvent: Envelope | undefined;
  let unended = true;
  for await (const { text, offset } of linesBackward(file, size)) {
    const line = parseLine(text);
    // After a power failure, some file systems fill the part that was not written with zeros.
    if (unended && !line && isTorn(text.replaceAll('\0', '').trim())) tail.intact = offset;
    else if (!line && text.trim()) throw new Error('it holds something other than evidence');
    tail.lacksLineEnd ||= unended && line !== undefined;
    unended = false;
    if (!line) continue;
    if (line.kind === 'event') {
      lastEvent ??= JSON.parse(unverifiedPayload(line.jws)) as Envelope;
      continue;
    }
    const signed = line.kind === 'seal' ? peekSeal(line.jws) : peekCheckpoint(line.jws);
    if (signed.tenant !== tenant) throw new Error(`it holds the evidence of tenant ${quote(signed.tenant)}`);
    if (!('number' in signed)) continue;
    const { session = '', seq = 0 } = lastEvent ?? {};
    const digest = sha256(unverifiedPayload(line.jws));
    return { ...tail, cursor: { checkpoint: signed.number, digest, restoredAt: signed.restoredAt, session, seq } };
  }
  if (lastEvent) throw new Error("it holds one task's evidence");
  return tail;
}

export class ShippedFile {
  private constructor(
    private readonly path: string,
    private readonly file: FileHandle,
    private size: number,
    /** Where the file stopped when it was opened. */
    readonly cursor: EvidenceCursor | undefined,
  ) {}

  /** Makes the file or, for a tenant's evidence, takes it up again. Only a torn last line is ever removed. */
  static async open(path: string, { tenant, task }: { tenant: string; task?: string }): Promise<ShippedFile> {
    let file: FileHandle | undefined;
    try {
      file = await open(path, 'a+', 0o600);
      const { size } = await file.stat();
      if (task && size > 0) throw new Error("it is not empty, and one task's evidence needs a file of its own");
      const { intact, lacksLineEnd, cursor } = await readTail(file, size, tenant);
      if (intact < size) await file.truncate(intact);
      if (lacksLineEnd) await file.appendFile('\n');
      await syncFolder(dirname(path));
      return new ShippedFile(path, file, intact + Number(lacksLineEnd), cursor);
    } catch (error) {
      await file?.close();
      throw new UsageError(`cannot append to ${path}: ${messageOf(error)}`);
    }
  }

  /** Resolves once the lines are on disk. */
  async append(lines: readonly string[]): Promise<void> {
    const bytes = Buffer.from(lines.map((line) => `${line}\n`).join(''));
    try {
      const { size, nlink } = await this.file.stat();
      if (size !== this.size || nlink === 0) throw new Error('another program has changed or removed it');
      await this.file.appendFile(bytes);
      await this.file.datasync();
      this.size += bytes.length;
    } catch (error) {
      throw new UsageError(`cannot append to ${this.path}: ${messageOf(error)}`);
    }
  }

  close(): Promise<void> {
    return this.file.close();
  }
}
