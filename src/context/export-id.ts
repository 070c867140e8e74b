// An export's id states its labels under a MAC with the epoch's key. So any sidecar can read them back, an agent cannot
// shed one, and an id from an earlier epoch is worth nothing.
import { keyFor } from '../core/cipher.js';
import { keyedDigest, randomId, sameDigest } from '../core/digest.js';
import { fail } from '../core/errors.js';

const exportKey = keyFor('export');
const mac = (contextKey: Buffer, body: string): string => keyedDigest(exportKey(contextKey), body).slice(-32);

export function makeExportId(contextKey: Buffer, labels: readonly string[]): string {
  const body = [randomId().slice(0, 12), ...labels].join('.');
  return `${body}~${mac(contextKey, body)}`;
}

export function labelsOfExport(contextKey: Buffer, exportId: string): string[] {
  if (!exportId) fail('INVALID_REQUEST', 'export_id is required: cite the export that the model answered');
  const [body = '', tag = ''] = exportId.split('~', 2);
  if (!sameDigest(tag, mac(contextKey, body))) {
    fail(
      'EXPORT_STALE',
      "the cited export is not one of this task's present epoch; export again and ask the model anew",
    );
  }
  return body.split('.').slice(1);
}
