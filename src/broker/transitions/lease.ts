import type { Reason } from '../../core/reasons.js';
import type { EventBody, EventType, LeaseCheck, LeaseRecord } from '../../evidence/events.js';
import { destroySealed } from '../handles/grants.js';
import type { TaskChange } from '../tasks/change.js';
import type { GrantState, Pending, TaskState } from '../tasks/state.js';

export type Leased = Pending & { lease: LeaseRecord };

export const moveOf = (task: TaskState, { to, reset, reason }: Pending) => ({ from: task.phase, to, reset, reason });

/** The lease checks of one step (T7 to T9). Each reads the authority's clock afresh. */
export class LeaseChecks {
  readonly made: LeaseCheck[] = [];

  constructor(
    private readonly change: TaskChange,
    private readonly pending: Leased,
  ) {}

  /** Stages with nothing between them share a round trip. It stops at the first at which the lease does not hold. */
  async holds(...stages: string[]): Promise<boolean> {
    const checks = await Promise.all(stages.map(async (stage) => ({ stage, time: await this.change.readClock() })));
    return checks.every(({ stage, time }) => {
      const lapsed = time >= this.pending.lease.expiresAt ? 'EXPIRED' : 'ACTIVE';
      const state = this.pending.cancelled ? 'REVOKED' : lapsed;
      this.made.push({ stage, time, state });
      return state === 'ACTIVE';
    });
  }

  /** Ends the attempt after a check that did not hold. */
  fail(uncommitted?: readonly GrantState[]): string {
    const cause = this.pending.cancelled ? 'LEASE_REVOKED' : 'LEASE_EXPIRED';
    return failAttempt(this.change, this.pending, cause, this.made, uncommitted);
  }
}

/** Records a step, and makes it the answer to any repeat of the attempt. */
export function recordStep<Type extends EventType>(change: TaskChange, body: EventBody<Type>): string {
  const { jws, event } = change.record(body);
  if (change.task.attempt) change.task.attempt.seq = event.seq;
  return jws;
}

/**
 * Ends an attempt without PASS. The task stays frozen. If the store has committed, all is kept for the orchestrator to
 * reconcile (T32); otherwise the pending grants, last made first, and the next key are destroyed (T31).
 */
export function failAttempt(
  change: TaskChange,
  pending: Leased,
  cause: Reason,
  checks: readonly LeaseCheck[],
  uncommitted: readonly GrantState[] = pending.next?.grants ?? [],
): string {
  const committed = pending.next?.committed ?? false;
  const revoked = committed ? [] : uncommitted.toReversed();
  const receipt = recordStep(change, {
    type: 'transition.failed',
    lease: pending.lease,
    checks,
    cause,
    committed,
    committedRevision: pending.next?.commit?.revision,
    revokedGrants: revoked.map((grant) => grant.record.name),
  });
  destroySealed(change, revoked);
  pending.stage = committed ? 'QUARANTINED' : 'FAILED';
  pending.failure = cause;
  if (!committed) {
    delete pending.nextKey;
    delete pending.next;
    if (pending.cancelled) delete change.task.pending;
  }
  return receipt;
}
