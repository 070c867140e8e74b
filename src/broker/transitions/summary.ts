// The summary of an edge that waits for approval is the only content that the broker stores. It ends with its epoch.
import { decrypt, deriveKey, encrypt } from '../../core/cipher.js';
import type { KeyRing } from '../../core/keys.js';
import type { TaskChange } from '../tasks/change.js';
import { unwrapContextKey } from '../tasks/context-key.js';
import type { Snapshot } from '../tasks/snapshot.js';

export const hideSummary = (change: TaskChange, summary: string): string =>
  encrypt(deriveKey(change.contextKey(), 'summary'), summary, change.task.session).toString('base64');

export function readSummary({ task: { pending, key, session } }: Snapshot, keys: KeyRing): string | undefined {
  if (!pending?.request || !key || !keys.find('wrap', key.keyId)) return undefined;
  const summaryKey = deriveKey(unwrapContextKey(keys, session, key), 'summary');
  return decrypt(summaryKey, Buffer.from(pending.request.summary, 'base64'), session)?.toString();
}
