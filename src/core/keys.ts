import { createPrivateKey, createPublicKey, createSecretKey, type KeyObject } from 'node:crypto';
import { z } from 'zod';
import { fail, UsageError } from './errors.js';

/** Each key has one purpose, and is never found under another. */
export const KEY_PURPOSES = {
  policy: 'P-256',
  'broker-signing': 'P-256',
  'gateway-signing': 'P-256',
  seal: 'X25519',
  pepper: 'oct',
  wrap: 'oct',
} as const;
export type KeyPurpose = keyof typeof KEY_PURPOSES;

const keyEntry = z.looseObject({
  kid: z.string().regex(/^[\w.-]{1,64}$/),
  purpose: z.enum(Object.keys(KEY_PURPOSES) as KeyPurpose[]),
  /** `active` makes new things. `standby` is accepted only: the next key, or the last. `revoked` is refused. */
  status: z.enum(['active', 'standby', 'revoked']),
  kty: z.string(),
  crv: z.string().optional(),
  k: z.string().optional(),
  d: z.string().optional(),
});
/** A key file is a JWK set whose keys also state their purpose and status. */
export const keySetSchema = z.object({ keys: z.array(keyEntry) });
export type KeyEntry = z.infer<typeof keyEntry>;

export interface Key {
  readonly id: string;
  readonly purpose: KeyPurpose;
  readonly status: KeyEntry['status'];
  readonly material: KeyObject;
}

function importKey(entry: KeyEntry): KeyObject {
  const { kid, purpose } = entry;
  if ((entry.crv ?? entry.kty) !== KEY_PURPOSES[purpose]) {
    throw new UsageError(`key ${kid} must be of type ${KEY_PURPOSES[purpose]} to serve as a ${purpose} key`);
  }
  if (entry.kty !== 'oct') return (entry.d ? createPrivateKey : createPublicKey)({ key: entry, format: 'jwk' });
  const bytes = Buffer.from(entry.k ?? '', 'base64url');
  if (bytes.length < 32) throw new UsageError(`${purpose} key ${kid} must hold at least 256 bits`);
  return createSecretKey(bytes);
}

/** A set of keys that can be replaced while in use, which is how keys rotate. */
export class KeyRing {
  #keys: readonly Key[] = [];

  constructor(entries: readonly KeyEntry[] = []) {
    this.replace(entries);
  }

  /** Takes all the entries or, if one is unusable, throws and keeps the old ones. */
  replace(entries: readonly KeyEntry[]): void {
    const keys = entries.map((entry) => ({
      id: entry.kid,
      purpose: entry.purpose,
      status: entry.status,
      material: importKey(entry),
    }));
    if (new Set(keys.map((key) => key.id)).size < keys.length) throw new UsageError('two keys have the same kid');
    this.#keys = keys;
  }

  active(purpose: KeyPurpose): Key {
    return (
      this.#keys.find((key) => key.purpose === purpose && key.status === 'active') ??
      fail('INTERNAL', `no active ${purpose} key`)
    );
  }

  accepted(purpose: KeyPurpose): Key[] {
    return this.#keys.filter((key) => key.purpose === purpose && key.status !== 'revoked');
  }

  /** The key with this id, unless it is revoked. */
  find(purpose: KeyPurpose, id: string): Key | undefined {
    return this.#keys.find((key) => key.id === id && key.purpose === purpose && key.status !== 'revoked');
  }
}
