import { z } from 'zod';
import { fail, quote } from '../core/errors.js';

declare const parsed: unique symbol;
/** A workload's SPIFFE ID: well formed, and with a path. */
export type SpiffeId = string & { readonly [parsed]: true };

const SCHEME = 'spiffe://';
const MAX_LENGTH = 2048;
export const TRUST_DOMAIN = /^[a-z0-9._-]{1,255}$/;

// Not `new URL`, which would resolve `a/../b` to `b`.
function faultOf(text: string): string | undefined {
  if (text.length > MAX_LENGTH) return `it is longer than ${MAX_LENGTH} bytes`;
  if (!text.startsWith(SCHEME)) return `it must begin with ${SCHEME}`;
  const [domain = '', ...segments] = text.slice(SCHEME.length).split('/');
  if (!TRUST_DOMAIN.test(domain)) return 'its trust domain must be 1 to 255 of a-z 0-9 . - _';
  if (segments.length === 0) return 'it has no path';
  if (segments.some((segment) => /^\.{0,2}$/.test(segment))) return 'a path segment is empty, "." or ".."';
  if (segments.some((segment) => /[^\w.-]/.test(segment))) return 'its path may hold only a-z A-Z 0-9 . - _';
  return undefined;
}

export function parseSpiffeId(text: string): SpiffeId {
  const fault = faultOf(text);
  if (fault) fail('INVALID_REQUEST', `${quote(text)} is not a workload's SPIFFE ID: ${fault}`);
  return text as SpiffeId;
}

export const trustDomainOf = (id: SpiffeId): string => id.slice(SCHEME.length, id.indexOf('/', SCHEME.length));

/** A SPIFFE ID in which `*` may stand for whole path segments, one each. */
export const idPattern = z.string().superRefine((pattern, context) => {
  const fault = faultOf(pattern.replace(/(?<=[^/]\/)\*(?=\/|$)/g, 'x'));
  if (fault) context.addIssue(`not a SPIFFE ID pattern: ${fault} (* stands for one whole path segment)`);
});

export function matchesId(pattern: string, id: SpiffeId): boolean {
  if (!pattern.includes('*')) return pattern === id;
  const [wanted, actual] = [pattern.split('/'), id.split('/')];
  const firstSegment = 3;
  return (
    wanted.length === actual.length &&
    wanted.every((part, index) => part === actual[index] || (part === '*' && index >= firstSegment))
  );
}
