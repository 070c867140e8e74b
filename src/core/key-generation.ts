import { generateKeyPairSync, randomBytes, type JsonWebKey } from 'node:crypto';
import { randomId } from './digest.js';
import { KEY_PURPOSES, type KeyEntry, type KeyPurpose } from './keys.js';

type Jwk = JsonWebKey & { kty: string };

/**
 * The generator encodes the keys itself. On Node 20, exporting a generated KeyObject as JWK deadlocks the process if
 * garbage collection frees the generator's job meanwhile, since both take the key's lock. Node's types lack this form.
 */
export function generateJwkPair(curve: 'X25519' | 'P-256'): { publicKey: Jwk; privateKey: Jwk } {
  const generate = generateKeyPairSync as unknown as (
    type: string,
    options: object,
  ) => { publicKey: Jwk; privateKey: Jwk };
  const encodings = { publicKeyEncoding: { format: 'jwk' }, privateKeyEncoding: { format: 'jwk' } };
  return curve === 'X25519' ? generate('x25519', encodings) : generate('ec', { namedCurve: curve, ...encodings });
}

export function generateKey(purpose: KeyPurpose, status: KeyEntry['status'] = 'active'): KeyEntry {
  const naming = { kid: `${purpose}-${randomId().slice(0, 8)}`, purpose, status };
  const type = KEY_PURPOSES[purpose];
  if (type === 'oct') return { ...naming, kty: 'oct', k: randomBytes(32).toString('base64url') };
  return { ...naming, ...generateJwkPair(type).privateKey };
}

/** The public halves of the keys that have one. */
export const publicKeys = (entries: readonly KeyEntry[]): KeyEntry[] =>
  entries.filter((entry) => entry.kty !== 'oct').map(({ d: _private, ...entry }) => entry);
