import { randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { decrypt, encrypt } from '../../core/cipher.js';
import { fail } from '../../core/errors.js';
import type { Key, KeyRing } from '../../core/keys.js';
import type { WrappedKey } from './state.js';

/** A fresh key for one epoch of a session. The wrapped form is its only stored copy, so dropping that destroys it. */
export function newContextKey(keys: KeyRing, session: string): WrappedKey {
  const { id, material } = keys.active('wrap');
  return { keyId: id, box: encrypt(material, randomBytes(32), session).toString('base64') };
}

/** One call or transition needs its key in several transactions. A key is found here only by its wrapped form. */
const unwrapped = new LRUCache<string, { session: string; wrap: Key; key: Buffer }>({
  max: 4096,
  ttl: 1000,
  ttlAutopurge: true,
});

export function unwrapContextKey(keys: KeyRing, session: string, { keyId, box }: WrappedKey): Buffer {
  const wrap = keys.find('wrap', keyId);
  const known = unwrapped.get(box);
  if (known?.session === session && known.wrap === wrap) return known.key;
  const key = wrap && decrypt(wrap.material, Buffer.from(box, 'base64'), session);
  if (!key)
    fail('CONTEXT_CORRUPT', `the context's key is wrapped by ${keyId}, which is revoked or gone; reset the task`);
  unwrapped.set(box, { session, wrap, key });
  return key;
}
