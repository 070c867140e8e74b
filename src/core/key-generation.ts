import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { randomId } from './digest.js';
import { KEY_PURPOSES, type KeyEntry, type KeyPurpose } from './keys.js';

export function generateKey(purpose: KeyPurpose, status: KeyEntry['status'] = 'active'): KeyEntry {
  const naming = { kid: `${purpose}-${randomId().slice(0, 8)}`, purpose, status };
  const type = KEY_PURPOSES[purpose];
  if (type === 'oct') return { ...naming, kty: 'oct', k: randomBytes(32).toString('base64url') };
  const pair = type === 'X25519' ? generateKeyPairSync('x25519') : generateKeyPairSync('ec', { namedCurve: type });
  return { ...naming, ...(pair.privateKey.export({ format: 'jwk' }) as { kty: string }) };
}

/** The public halves of the keys that have one. */
export const publicKeys = (entries: readonly KeyEntry[]): KeyEntry[] =>
  entries.filter((entry) => entry.kty !== 'oct').map(({ d: _private, ...entry }) => entry);
