import { createReadStream } from 'node:fs';
import { messageOf, quote, UsageError } from '../../core/errors.js';
import { KeyRing } from '../../core/keys.js';
import { splitLines } from '../../evidence/lines.js';
import type { EvidenceFile } from '../../evidence/verify/sources.js';
import { readKeyFile } from '../keygen/files.js';

/** `accepted` lists, with commas, the revoked keys to take all the same: old evidence outlives a routine rotation. */
export async function readKeys(path: string, accepted?: string): Promise<KeyRing> {
  const keys = await readKeyFile(path);
  for (const id of accepted?.split(',') ?? []) {
    const key = keys.find(({ kid }) => kid === id.trim());
    if (!key) throw new UsageError(`${path} has no key ${quote(id)}`);
    key.status = 'standby';
  }
  return new KeyRing(keys);
}

async function* chunksOf(path: string): AsyncGenerator<string> {
  try {
    yield* (path === '-' ? process.stdin : createReadStream(path)).setEncoding('utf8') as AsyncIterable<string>;
  } catch (error) {
    throw new UsageError(`cannot read ${path}: ${messageOf(error)}`);
  }
}

export const evidenceFile = (path: string): EvidenceFile => ({ name: path, lines: splitLines(chunksOf(path), path) });
