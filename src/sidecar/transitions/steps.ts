// The sidecar's own check of each step that the broker signs (T6, T8, T9).
import { fail, PhaselockError } from '../../core/errors.js';
import type { Reason } from '../../core/reasons.js';
import { PASS, verdictOf } from '../../core/verdict.js';
import type { Event, LeaseRecord } from '../../evidence/events.js';
import type { VerifiedReceipt } from '../../evidence/receipt.js';
import type { Step } from '../../gen/phaselock/v1/authority.js';
import { TransitionResult } from '../../gen/phaselock/v1/sidecar.js';
import type { Authority } from '../authority.js';

const STEPS = [
  'transition.begun',
  'transition.prepared',
  'transition.committed',
  'transition.reconciled',
  'transition.passed',
  'transition.failed',
] as const;

export type StepReceipt = VerifiedReceipt<(typeof STEPS)[number]>;
export type Ending = VerifiedReceipt<'transition.passed' | 'transition.failed'>;

export const hasEnded = (step: StepReceipt): step is Ending =>
  step.event.type === 'transition.passed' || step.event.type === 'transition.failed';

export function readStep(authority: Authority, step: Step | undefined, tokenDigest: string | undefined): StepReceipt {
  const receipt = authority.receipt(step?.receipt ?? '', ...STEPS);
  if (tokenDigest && receipt.event.lease.tokenDigest !== tokenDigest)
    fail('BINDING_MISMATCH', 'the lease is for another token');
  return receipt;
}

/** The step must be under this very lease, and have found it active at exactly these stages, in order. */
export function checkLease(
  { lease, checks }: StepReceipt['event'],
  stages: readonly string[],
  expected: LeaseRecord = lease,
): void {
  const { id, sequence, tokenDigest, expiresAt } = expected;
  const same =
    lease.id === id &&
    lease.sequence === sequence &&
    lease.tokenDigest === tokenDigest &&
    lease.expiresAt === expiresAt;
  if (!same || !id || !(sequence >= 1) || checks.map((check) => check.stage).join() !== stages.join()) {
    fail('BINDING_MISMATCH', `the lease differs at ${stages.at(-1)}`);
  }
  const lapsed = checks.find(({ state, time }) => state !== 'ACTIVE' || !(time < expiresAt));
  if (lapsed) fail('LEASE_EXPIRED', `the lease is not active at ${lapsed.stage}`);
}

const EXPLANATIONS: Partial<Record<Reason, string>> = {
  LEASE_EXPIRED: 'the lease ran out',
  LEASE_REVOKED: 'the orchestrator revoked the lease',
  REVISION_CONFLICT: 'the context was written to after the token was issued',
  TOKEN_STALE: 'the context was written to after the token was issued',
  SEQUENCE_STALE: 'the store has seen a later transition',
  TOKEN_REPLAY: 'the store has seen this token',
  READBACK_MISMATCH: 'the store did not give back what was committed',
  TRANSITION_INTERRUPTED: 'the attempt was cut off',
};

function failureOf(
  { cause, committed, checks }: Event<'transition.failed'>,
  known: PhaselockError | undefined,
): PhaselockError {
  const what = known?.reason === cause ? known.message : (EXPLANATIONS[cause] ?? 'the attempt failed');
  const lapsed = checks.find((check) => check.state !== 'ACTIVE');
  const next = committed
    ? 'the task is quarantined until the orchestrator reconciles or resets it'
    : 'nothing was committed, and the token is spent';
  return new PhaselockError(cause, `${what}${lapsed ? ` at ${lapsed.stage}` : ''}; ${next}`);
}

/** The broker's verdict is final. `known` is the error that led to it, which may say more than its reason does. */
export function resultOf({ event, jws }: Ending, known?: PhaselockError): TransitionResult {
  if (event.type === 'transition.passed') {
    return {
      verdict: PASS,
      phase: event.phase,
      epoch: event.epoch,
      committedRevision: event.commit.revision,
      receipt: jws,
    };
  }
  const verdict = { ...verdictOf(failureOf(event, known)), retryable: false };
  return TransitionResult.create({ verdict, committedRevision: event.committedRevision, receipt: jws });
}
