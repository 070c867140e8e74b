import { fail, hasReason, messageOf, PhaselockError, UsageError } from '../core/errors.js';
import type { SqlValue } from './database.js';

/** Callers who may wait for one engine. The next is refused at once. */
export const MAX_WAITING = 4096;

export const refuseOverload: () => never = () => fail('OVERLOADED', 'too many calls are waiting for the database');

/** The code that the driver gave the fault behind a STORE_UNAVAILABLE. */
export const driverCode = (error: unknown): unknown => (error as { cause?: { code?: unknown } }).cause?.code;

/** Keeps a driver's code and message and drops the rest, where drivers put row values and passwords. */
export function storeFault(engine: string, error: unknown): PhaselockError {
  if (error instanceof PhaselockError) return error;
  const { code } = error as { code?: string };
  const cause = Object.assign(new Error(messageOf(error)), { code });
  return new PhaselockError('STORE_UNAVAILABLE', `${engine} failed${code ? ` (${code})` : ''}`, { cause });
}

/** At start, a fault goes to the operator, who needs the driver's own words. */
export const startFault = (database: string, error: unknown): unknown =>
  hasReason(error, 'STORE_UNAVAILABLE')
    ? new UsageError(`cannot open ${database}: ${messageOf(error.cause ?? error)}`)
    : error;

/** PostgreSQL cannot store NUL, and both engines would turn different lone surrogates into the same character. */
export function checkText(parameters: readonly SqlValue[]): void {
  for (const value of parameters) {
    if (typeof value === 'string' && (value.includes('\0') || !value.isWellFormed())) {
      fail('INVALID_REQUEST', 'text must be well-formed Unicode without NUL');
    }
  }
}
