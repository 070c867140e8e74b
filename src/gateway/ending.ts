import { toPhaselockError } from '../core/errors.js';
import type { Reason } from '../core/reasons.js';
import type { ToolReply } from '../gen/phaselock/v1/common.js';

/** The tool answered. Nothing here holds a secret in the clear. */
export interface Answered {
  readonly outcome: 'SUCCEEDED' | 'FAILED';
  readonly reply: ToolReply;
  readonly captured: Record<string, string>;
}

export interface Unanswered {
  readonly outcome: 'UNKNOWN' | 'NOT_EXECUTED';
  readonly cause: Reason;
  readonly detail: string;
}

/** What became of a reservation, before it is signed. */
export type Ending = (Answered | Unanswered) & { readonly secretVersions?: Readonly<Record<string, string>> };

export const unknown = (detail: string): Unanswered => ({ outcome: 'UNKNOWN', cause: 'OUTCOME_UNKNOWN', detail });

export const notExecuted = (cause: Reason, detail: string): Unanswered => ({ outcome: 'NOT_EXECUTED', cause, detail });

/** The ending of a call that `error` stopped before any of it was sent. */
export function stoppedBy(error: unknown): Unanswered {
  const { reason, message } = toPhaselockError(error);
  return notExecuted(reason, message);
}
