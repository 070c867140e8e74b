import { storeKey, unlessCorrupt } from '../context/stored.js';
import { fail } from '../core/errors.js';
import type { VerifiedReceipt } from '../evidence/receipt.js';
import type { CloseResponse } from '../gen/phaselock/v1/sidecar.js';
import { scopeOf, type Standing } from './authority.js';
import type { Work } from './parts.js';

/**
 * Deletes a context and proves it (R12). The broker destroys the key and takes on the duty first, so whichever step a
 * sidecar dies at, another finishes the job.
 */
export async function deleteContext(work: Work, standing: Standing): Promise<VerifiedReceipt<'context.deleted'>> {
  const { authority, store } = work;
  const key = storeKey(scopeOf(standing));
  work.sessions.forget(authority.session);
  const found = await unlessCorrupt(store.peek(key), true);
  await authority.ask('beginDelete', { found: found !== undefined });
  const residual = (await store.remove(key)) + ((await store.peek(key)) ? 1 : 0);
  return authority.receipt((await authority.ask('confirmDelete', { residual })).receipt, 'context.deleted');
}

export function close(work: Work): Promise<CloseResponse> {
  return work.sessions.inTurn(work.authority.session, async () => {
    const { event, jws } = await deleteContext(work, await work.authority.check());
    if (!event.accounted)
      fail('CONTEXT_MISSING', 'the task is closed, but its context was gone before it could be deleted');
    return { receipt: jws };
  });
}
