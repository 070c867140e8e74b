import { createHmac, hash, randomFillSync, timingSafeEqual, type KeyObject } from 'node:crypto';
import canonicalize from 'canonicalize';
import { configure } from 'safe-stable-stringify';

/** A JSON document that says what it is, so that digests of different things cannot be confused. */
export interface Document {
  readonly schema: `phaselock.${string}`;
}

export const DIGEST_PATTERN = /^sha256:[0-9a-f]{64}$/;

const sortedJson = configure({ strict: true });

/**
 * RFC 8785. Throws on NaN, Infinity and lone surrogates; members that are `undefined` are left out. Sorted JSON is the same
 * text at half the cost, except that it escapes a lone surrogate. So `canonicalize` judges whatever may hold one.
 */
export function canonicalJson(value: object): string {
  const json = sortedJson(value) as string;
  return json.includes('\\ud') ? (canonicalize(value) as string) : json;
}

export const sha256 = (data: string | Buffer): string => `sha256:${hash('sha256', data)}`;

export const digestOf = <T extends Document>(document: T): string => sha256(canonicalJson(document));

export const keyedDigest = (key: KeyObject | Buffer, data: string | Buffer): string =>
  `hmac-sha256:${createHmac('sha256', key).update(data).digest('hex')}`;

/** Constant-time comparison, for digests that stand as proof of a key. */
export function sameDigest(left: string, right: string): boolean {
  const [a, b] = [Buffer.from(left), Buffer.from(right)];
  return a.length === b.length && timingSafeEqual(a, b);
}

// One call to the generator costs as much for 4 KiB as for 16 bytes.
const pool = Buffer.alloc(4096);
let used = pool.length;

/** Fresh random bytes, valid until the next call. */
export function borrowRandom(bytes: number): Buffer {
  if (used + bytes > pool.length) {
    randomFillSync(pool);
    used = 0;
  }
  return pool.subarray(used, (used += bytes));
}

/** 128 random bits in hex: safe in a key, a URL and a command line. */
export const randomId = (): string => borrowRandom(16).toString('hex');

/** As long as `randomId`: the time, then 80 random bits. An index takes such keys in one place, not all over. */
export const orderedId = (time: number): string => time.toString(16).padStart(12, '0') + randomId().slice(12);

/** 256 random bits in base64url, for handles and tokens. */
export const randomCapability = (): string => borrowRandom(32).toString('base64url');
