import { REASONS, type Reason, type ReasonTraits } from './reasons.js';

/**
 * Anything but PASS. The message goes to the caller, so it names the cause and never holds content, a handle, a token
 * or a ticket. `cause` stays in the process.
 */
export class PhaselockError extends Error {
  override readonly name = 'PhaselockError';

  constructor(
    readonly reason: Reason,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  get control(): ReasonTraits['control'] {
    return REASONS[this.reason].control;
  }

  get finding(): 'FINDING' | 'UNKNOWN' {
    return this.control === 'FAIL' ? 'FINDING' : 'UNKNOWN';
  }

  get retryable(): boolean {
    return REASONS[this.reason].retryable;
  }

  /** Whether it is a decision about the request, which evidence records, rather than a fault or a wait. */
  get isRefusal(): boolean {
    return this.control !== 'ERROR' && !this.retryable;
  }
}

/** A mistake in a file, flag or variable that a person can mend. The command prints the message alone. */
export class UsageError extends Error {
  override readonly name = 'UsageError';
}

export function fail(reason: Reason, message: string, cause?: unknown): never {
  throw new PhaselockError(reason, message, cause === undefined ? undefined : { cause });
}

export const hasReason = (error: unknown, ...reasons: Reason[]): error is PhaselockError =>
  error instanceof PhaselockError && reasons.includes(error.reason);

/** An unexpected exception becomes INTERNAL, and its text stays off the wire. */
export const toPhaselockError = (error: unknown): PhaselockError =>
  error instanceof PhaselockError ? error : new PhaselockError('INTERNAL', 'internal error', { cause: error });

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** A caller's name for something, made safe and short enough for a message. */
export const quote = (name: string): string =>
  JSON.stringify(name.length > 64 ? `${name.slice(0, 64)}...` : name).replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
