// Compact JWS (RFC 7515) with ES256 alone. It calls node:crypto directly because signing happens inside database
// transactions, where WebCrypto's trip through the thread pool would hold the lock. Tests check it against jose.
import { sign, verify } from 'node:crypto';
import { fail } from './errors.js';
import type { KeyPurpose, KeyRing } from './keys.js';
import type { Reason } from './reasons.js';

/** What a signature is for: its `typ`, the keys that may make it, and the reason for refusing a bad one. */
export interface JwsKind {
  readonly type: string;
  readonly purpose: KeyPurpose;
  readonly invalid: Reason;
}

const encode = (text: string): string => Buffer.from(text).toString('base64url');
const decode = (part: string): string => Buffer.from(part, 'base64url').toString();
const COMPACT = /^([\w-]{1,512})\.([\w-]+)\.([\w-]{85}[AQgw])$/;

export function signJws(kind: JwsKind, payload: string, keys: KeyRing): string {
  const { id, material } = keys.active(kind.purpose);
  const input = `${encode(JSON.stringify({ alg: 'ES256', kid: id, typ: kind.type }))}.${encode(payload)}`;
  const signature = sign('sha256', Buffer.from(input, 'latin1'), { key: material, dsaEncoding: 'ieee-p1363' });
  return `${input}.${signature.toString('base64url')}`;
}

/** Decodes a JOSE header. Anything but a JSON object gives one without members. */
export function parseHeader(part: string): Record<string, unknown> {
  try {
    return Object(JSON.parse(decode(part))) as Record<string, unknown>;
  } catch {
    return {};
  }
}

interface Signed {
  readonly payload: string;
  readonly keyId: string;
}

/** Checks all but the signature. `conclude` takes what `verify` makes of `terms`. */
function examine(kind: JwsKind, jws: string, keys: KeyRing) {
  const refuse: (cause: string) => never = (cause) => fail(kind.invalid, `not a valid ${kind.type}: ${cause}`);
  const [, header, payload, signature] = COMPACT.exec(jws) ?? [];
  if (!header || !payload || !signature) refuse('it is not a compact ES256 JWS');
  const { alg, typ, kid, crit } = parseHeader(header);
  if (alg !== 'ES256' || crit !== undefined) refuse('its algorithm is not plain ES256');
  if (typ !== kind.type) refuse('it has another type');
  const key = typeof kid === 'string' ? keys.find(kind.purpose, kid) : undefined;
  if (!key) refuse(`its key is revoked or is not a trusted ${kind.purpose} key`);
  const publicKey = { key: key.material, dsaEncoding: 'ieee-p1363' } as const;
  return {
    terms: [
      'sha256',
      Buffer.from(jws.slice(0, -signature.length - 1), 'latin1'),
      publicKey,
      Buffer.from(signature, 'base64url'),
    ] as const,
    conclude: (matches: boolean): Signed =>
      matches ? { payload: decode(payload), keyId: key.id } : refuse('its signature does not match'),
  };
}

/** Checks form, algorithm, type, key state and signature. The payload's claims are left to the caller. */
export function verifyJws(kind: JwsKind, jws: string, keys: KeyRing): Signed {
  const { terms, conclude } = examine(kind, jws, keys);
  return conclude(verify(...terms));
}

/** The same on the thread pool, for checking many at once. */
export async function verifyJwsInPool(kind: JwsKind, jws: string, keys: KeyRing): Promise<Signed> {
  const { terms, conclude } = examine(kind, jws, keys);
  return conclude(await new Promise((resolve) => verify(...terms, (error, matches) => resolve(!error && matches))));
}

/** The payload of a JWS, unchecked: for showing what was verified elsewhere, never for a decision. */
export const unverifiedPayload = (jws: string): string => decode(jws.split('.')[1] ?? '');
