import { PhaselockError } from '../core/errors.js';
import { isReason } from '../core/reasons.js';

/** The connection failed. The server gave no answer to the call. */
export class TransportFailure extends Error {
  constructor(
    message: string,
    readonly maybeSent: boolean,
  ) {
    super(message);
  }
}

const neverSent = new WeakSet<object>();

export function markNeverSent<T extends Error>(error: T): T {
  neverSent.add(error);
  return error;
}

/** True only if no byte of the request left this process, in any attempt. False says nothing. */
export const wasNeverSent = (error: unknown): boolean => error instanceof Error && neverSent.has(error);

export const remoteError = (reason: string, message: string): PhaselockError =>
  isReason(reason) ? new PhaselockError(reason, message) : new PhaselockError('INTERNAL', `${reason}: ${message}`);
