import { createCipheriv, createDecipheriv, createHmac, type KeyObject } from 'node:crypto';
import { borrowRandom } from './digest.js';

export const NONCE_BYTES = 12;
export const TAG_BYTES = 16;

/** AES-256-GCM as nonce, ciphertext, tag. `binding` names the place where the result is valid. */
export function encrypt(key: KeyObject | Buffer, plaintext: string | Buffer, binding: string): Buffer {
  const nonce = borrowRandom(NONCE_BYTES);
  const cipher = createCipheriv('aes-256-gcm', key, nonce).setAAD(Buffer.from(binding));
  return Buffer.concat([nonce, cipher.update(plaintext), cipher.final(), cipher.getAuthTag()]);
}

/** Returns undefined if the key, the binding or any byte differs. */
export function decrypt(key: KeyObject | Buffer, box: Buffer, binding: string): Buffer | undefined {
  try {
    const decipher = createDecipheriv('aes-256-gcm', key, box.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAAD(Buffer.from(binding)).setAuthTag(box.subarray(-TAG_BYTES));
    const plaintext = decipher.update(box.subarray(NONCE_BYTES, -TAG_BYTES));
    decipher.final();
    return plaintext;
  } catch {
    return undefined;
  }
}

/** A 256-bit key for one use, from a uniformly random one. */
export const deriveKey = (key: KeyObject | Buffer, use: string): Buffer =>
  createHmac('sha256', key).update(`phaselock.key.v1 ${use}`).digest();

/** `deriveKey` for a use that comes up again and again. It forgets a derived key with the key that it came from. */
export function keyFor(use: string): (key: Buffer) => Buffer {
  const derived = new WeakMap<Buffer, Buffer>();
  return (key) => {
    const known = derived.get(key) ?? deriveKey(key, use);
    derived.set(key, known);
    return known;
  };
}
