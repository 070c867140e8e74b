import { randomBytes } from 'node:crypto';
import { decrypt, encrypt } from '../../core/cipher.js';
import { fail } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import type { WrappedKey } from './state.js';

/** A fresh key for one epoch of a session. The wrapped form is its only copy, so dropping that destroys it. */
export function newContextKey(keys: KeyRing, session: string): WrappedKey {
  const { id, material } = keys.active('wrap');
  return { keyId: id, box: encrypt(material, randomBytes(32), session).toString('base64') };
}

export function unwrapContextKey(keys: KeyRing, session: string, { keyId, box }: WrappedKey): Buffer {
  const wrap = keys.find('wrap', keyId);
  return (
    (wrap && decrypt(wrap.material, Buffer.from(box, 'base64'), session)) ??
    fail('CONTEXT_CORRUPT', `the context's key is wrapped by ${keyId}, which is revoked or gone; reset the task`)
  );
}
