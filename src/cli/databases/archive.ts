import { createWriteStream } from 'node:fs';
import { mkdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { Backlog } from '../../broker/evidence/retention.js';
import { randomId, sha256 } from '../../core/digest.js';
import { messageOf, UsageError } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import type { Finding } from '../../evidence/verify/report.js';
import { verifyEvidenceFiles } from '../../evidence/verify/verify.js';
import { evidenceFile } from '../evidence/files.js';
import { progress } from '../evidence/progress.js';
import { describeFinding } from '../evidence/verify.js';
import { syncFolder } from '../replace-file.js';

/** A tenant's name may be any text, and file systems differ on case, so a digest is what keeps names apart. */
function fileName(tenant: string, { first, last, restoredAt }: Backlog): string {
  const numbers = [first, last].map((number) => String(number).padStart(10, '0')).join('-');
  const name = `${tenant.replace(/\W/g, '_').slice(0, 64)}-${sha256(tenant).slice(-12)}`;
  return `${name}-${numbers}${restoredAt ? `-restored-${restoredAt}` : ''}.jsonl`;
}

/** An archive has no seal, and a violation that it faithfully holds is no fault of the copy. */
const spoils = ({ code, status, task }: Finding): boolean =>
  code === 'TRUNCATED' ? task !== undefined : status === 'FAIL' && code !== 'VIOLATION';

/** Resolves with the file's path once it is durable and has been read back and verified. */
export async function writeArchive(folder: string, tenant: string, backlog: Backlog, keys: KeyRing): Promise<string> {
  const path = join(folder, fileName(tenant, backlog));
  const draft = `${path}.${randomId()}.tmp`;
  const [written, verified] = [progress('lines written'), progress('events verified')];
  async function* text() {
    let count = 0;
    for await (const { lines } of backlog.pages()) {
      yield lines.map((line) => `${line}\n`).join('');
      written((count += lines.length));
    }
  }
  try {
    await mkdir(folder, { recursive: true });
    await pipeline(text, createWriteStream(draft, { flags: 'wx', mode: 0o600, flush: true }));
    const report = await verifyEvidenceFiles([evidenceFile(draft)], keys, { onProgress: verified });
    const fault = report.findings.find(spoils);
    if (fault) throw new Error(`it does not verify: ${describeFinding({ ...fault, line: undefined })}`);
    if (report.checkpoints !== backlog.last - backlog.first + 1) throw new Error('checkpoints are missing from it');
    await rename(draft, path);
    for (const holder of [folder, dirname(folder)]) await syncFolder(holder);
    return path;
  } catch (error) {
    await rm(draft, { force: true }).catch(() => undefined);
    throw new UsageError(`cannot archive to ${path}, so nothing of the tenant's was removed: ${messageOf(error)}`);
  }
}
