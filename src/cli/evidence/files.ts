import { createReadStream } from 'node:fs';
import { messageOf, UsageError } from '../../core/errors.js';
import { KeyRing } from '../../core/keys.js';
import { splitLines } from '../../evidence/lines.js';
import type { EvidenceFile } from '../../evidence/verify/sources.js';
import { readKeyFile } from '../keygen/files.js';

export const readKeys = async (path: string): Promise<KeyRing> => new KeyRing(await readKeyFile(path));

async function* chunksOf(path: string): AsyncGenerator<string> {
  try {
    yield* (path === '-' ? process.stdin : createReadStream(path)).setEncoding('utf8') as AsyncIterable<string>;
  } catch (error) {
    throw new UsageError(`cannot read ${path}: ${messageOf(error)}`);
  }
}

export const evidenceFile = (path: string): EvidenceFile => ({ name: path, lines: splitLines(chunksOf(path), path) });
