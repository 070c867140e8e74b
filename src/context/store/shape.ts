import { fail } from '../../core/errors.js';
import type { StoredBox, StoredState } from './store.js';

export const refuseCorrupt: () => never = () => fail('CONTEXT_CORRUPT', 'the stored context has the wrong shape');

export const isCount = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 0;

/** Checks types alone. Whether the values are the ones written is for the digests to say. */
export function parseState({ revision, digest, header, outbox }: Record<keyof StoredState, unknown>): StoredState {
  return isCount(revision) && typeof digest === 'string' && typeof header === 'string' && typeof outbox === 'string'
    ? { revision, digest, header, outbox }
    : refuseCorrupt();
}

export const parseBox = (id: unknown, box: unknown): StoredBox =>
  isCount(id) && Buffer.isBuffer(box) ? { id, box } : refuseCorrupt();
