import { fail, PhaselockError, quote } from '../../core/errors.js';
import { locate } from '../../core/json-text.js';
import { Secret } from '../../core/secret.js';

export interface SecretRef {
  /** Segments joined by `/`, with the tenant already substituted. */
  readonly path: string;
  readonly field?: string | undefined;
  readonly version: number | 'latest';
}

export interface SecretValue {
  readonly value: Secret;
  /** Names the version that was read, for the receipt. It says nothing about the value. */
  readonly version: string;
}

/**
 * Where the gateway gets managed secrets. A call fails within a few seconds, with SECRET_MISSING if the secret is
 * absent, deleted, destroyed, denied or empty, and with SECRET_UNAVAILABLE in an outage.
 */
export interface SecretManager {
  read(ref: SecretRef): Promise<SecretValue>;
  /** Resolves if the manager can be used now. */
  check(): Promise<void>;
  close(): Promise<void>;
}

export interface WarningLog {
  warn(details: object, message: string): void;
}

const TIMEOUT_MS = 4000;
export const MAX_SECRET_BYTES = 1024 * 1024;

/** An error's code, which unlike its message can hold nothing secret. */
export const codeOf = (error: unknown): string => String((error as NodeJS.ErrnoException).code ?? 'unknown error');

/** Bounds the wait for work that cannot be cancelled, such as a read from a network volume or a shared login. */
export async function inTime<T>(source: string, work: Promise<T>): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    const timeOut = () => reject(new PhaselockError('SECRET_UNAVAILABLE', `${source} did not answer in time`));
    timer = setTimeout(timeOut, TIMEOUT_MS);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

export function missing(ref: SecretRef, cause: string): never {
  fail('SECRET_MISSING', `secret ${quote(ref.path)} ${cause}`);
}

/** The path's segments, none of which can lead anywhere but down. */
export function segmentsOf(ref: SecretRef): string[] {
  const segments = ref.path.split('/');
  if (!ref.path.isWellFormed() || segments.some((segment) => /^\.{0,2}$|[\\\p{Cc}]/u.test(segment))) {
    missing(ref, 'has a path with an empty, "." or ".." segment, a backslash or a control character');
  }
  return segments;
}

export const secretOf = (ref: SecretRef, value: string): Secret =>
  value.trim() ? new Secret(value) : missing(ref, 'is empty');

/** One member of a JSON object: a string's value, or anything else as it is written. */
export function fieldOf(ref: SecretRef, json: string, field: string): Secret {
  const found = locate(json, ['/*']) ?? missing(ref, 'is not JSON, so it has no fields');
  const [member, duplicate] = found.filter(({ key }) => key === field);
  if (!member) missing(ref, `has no field ${quote(field)}`);
  if (duplicate) missing(ref, `has the field ${quote(field)} twice`);
  return secretOf(ref, member.isString || member.value !== 'null' ? member.value : '');
}
