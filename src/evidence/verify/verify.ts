// The offline verifier. It needs public keys and lines, and nothing of the broker.
import type { KeyRing } from '../../core/keys.js';
import { formatDuration } from '../../core/units.js';
import { Tally, type EvidenceReport } from './report.js';
import { checkSignatures } from './signatures.js';
import { streamsOf, type EvidenceFile } from './sources.js';
import { StreamAudit } from './stream-audit.js';

export interface VerifyOptions {
  /** How old, by this machine's clock, the closing seal may be. */
  readonly maxAgeMs?: number;
  /** Told now and then how many events have been checked. */
  readonly onProgress?: (events: number) => void;
}

/** Checks exports and archives together. They may come in any order, and overlap. */
export async function verifyEvidenceFiles(
  files: readonly EvidenceFile[],
  keys: KeyRing,
  { maxAgeMs = Infinity, onProgress }: VerifyOptions = {},
): Promise<EvidenceReport> {
  const tally = new Tally();
  const ends: (number | undefined)[] = [];
  for (const stream of await streamsOf(files.length > 0 ? files : [{ lines: [] }])) {
    const audit = new StreamAudit(tally);
    for await (const batch of checkSignatures(stream, keys)) {
      for (const line of batch) audit.take(line);
      onProgress?.(tally.counts.events);
    }
    ends.push(audit.conclude());
  }
  if (ends.every((time) => time !== undefined)) {
    tally.completeAsOf = Math.min(...ends);
    if (Date.now() - tally.completeAsOf > maxAgeMs)
      tally.find('STALE', `the seal is older than ${formatDuration(maxAgeMs)}`);
  }
  return tally.report();
}

export const verifyEvidence = (
  lines: EvidenceFile['lines'],
  keys: KeyRing,
  options?: VerifyOptions,
): Promise<EvidenceReport> => verifyEvidenceFiles([{ lines }], keys, options);
