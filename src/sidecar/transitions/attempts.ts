// One attempt at a transition or reset, from its token to its verdict, with each stage in the ledger.
import { randomId, sha256 } from '../../core/digest.js';
import { fail, PhaselockError, toPhaselockError } from '../../core/errors.js';
import { ahead } from '../../core/meanwhile.js';
import { verdictOf } from '../../core/verdict.js';
import type { Verdict } from '../../gen/phaselock/v1/common.js';
import { TransitionResult } from '../../gen/phaselock/v1/sidecar.js';
import { scopeOf, type Standing } from '../authority.js';
import type { Work } from '../parts.js';
import type { Attempt } from './ledger.js';
import type { Plan } from './planning.js';
import { conclude, settle } from './settling.js';
import { hasEnded, readStep, resultOf, type StepReceipt } from './steps.js';
import { layGroundwork, prepareAndSwap, type Begun } from './swapping.js';

export interface Request {
  /** Empty to ask only how far the attempt with this id has come. */
  readonly token: string;
  readonly id: string;
  readonly reset: boolean;
}

const INTERRUPTED = 'TRANSITION_INTERRUPTED';

/** Thrown errors reach the caller as a verdict too; this also says what is known to be committed (T30). */
export const failedResult = (error: PhaselockError, committedRevision = 0): TransitionResult =>
  TransitionResult.create({ verdict: verdictOf(error), committedRevision });

/**
 * `makePlan` runs before the token is consumed, so its refusal costs nothing. It gives no plan for a token that the
 * broker will refuse or has seen. The caller holds the session's turn.
 */
export async function attemptTransition(
  work: Work,
  standing: Standing,
  request: Request,
  makePlan: () => Promise<Plan | undefined>,
): Promise<TransitionResult> {
  const { authority, ledger, log } = work;
  const { pending, phase } = standing.task;
  const attempt: Attempt = {
    id: `${String(Date.now()).padStart(15, '0')}-${process.hrtime.bigint()}-${randomId().slice(0, 8)}`,
    session: authority.session,
    request: request.id,
    tokenDigest: request.token ? sha256(request.token) : (pending?.tokenDigest ?? ''),
    sequence: pending?.sequence ?? 0,
    fromPhase: phase,
    toPhase: pending?.toPhase ?? '',
  };
  // An attempt without a verdict is settled later, so a failure to write one does not change the answer.
  const end = (verdict: Verdict) =>
    ledger.end(attempt.id, verdict).catch((err: unknown) => log.error({ err }, 'the ledger could not be written'));
  // The plan's first request to the store is answered while the ledger commits.
  const started = ahead(() => ledger.start(attempt));
  const plan = await makePlan().catch(async (thrown: unknown) => {
    await started;
    await end(verdictOf(toPhaselockError(thrown)));
    throw thrown;
  });
  await started;

  const progress = { committedRevision: 0 };
  try {
    const result = await carryThrough(work, standing, request, plan, attempt, progress);
    await end(result.verdict ?? fail('INTERNAL', 'the attempt has no verdict'));
    return result;
  } catch (thrown) {
    const error = toPhaselockError(thrown);
    // After a fault, nobody knows where the attempt stands, so it stays open.
    await (error.control === 'ERROR' ? ledger.flush() : end(verdictOf(error)));
    if (!progress.committedRevision) throw error;
    log.warn({ err: error }, 'a committed transition could not be finished');
    return failedResult(error, progress.committedRevision);
  }
}

async function carryThrough(
  work: Work,
  standing: Standing,
  { token, id, reset }: Request,
  plan: Plan | undefined,
  attempt: Attempt,
  progress: { committedRevision: number },
): Promise<TransitionResult> {
  const { authority, ledger, sessions } = work;
  const groundwork = ahead(() => layGroundwork(work, plan));
  const { step, nextContextKey: nextKey } = await authority.ask('begin', { token, attempt: id, reset });
  const receipt = readStep(authority, step, token && attempt.tokenDigest);
  if (hasEnded(receipt)) return resultOf(receipt);
  const { lease } = receipt.event;
  const reach = (stage: string) => ledger.reach(attempt.id, stage);
  const target = { scope: scopeOf(standing), token: { sequence: lease.sequence, digest: lease.tokenDigest }, reach };
  if (!plan || !isBegun(receipt)) return resultOf(await settle(work, target, INTERRUPTED));
  reach('begun');

  const begun = { plan, receipt, nextKey, groundwork };
  const next = await prepareAndSwap(work, standing, begun, target).catch(toPhaselockError);
  if (next instanceof Error) {
    if (next.reason === 'INTERNAL') work.log.error({ err: next }, 'a transition failed');
    return resultOf(await settle(work, target, next.reason), next);
  }
  if ('event' in next) return resultOf(next);
  progress.committedRevision = next.open.header.revision;
  sessions.forget(authority.session);
  reach('swapped');

  const ending = await conclude(work, target, next.swap.state.outbox, lease);
  if (ending.event.type === 'transition.passed') sessions.keep(authority.session, next.open);
  return { ...resultOf(ending), committedRevision: progress.committedRevision };
}

const isBegun = (step: StepReceipt): step is Begun['receipt'] => step.event.type === 'transition.begun';

/** Gives a verdict to an attempt that a crash or an outage left open. The caller holds the session's turn. */
export async function recoverAttempt(work: Work, attempt: Attempt): Promise<void> {
  const { authority, ledger } = work;
  if (!(await ledger.isOpen(attempt.id))) return;
  const standing = await authority.check();
  const { pending, state } = standing.task;
  const token = { sequence: attempt.sequence, digest: attempt.tokenDigest };
  // The broker names the attempt only while it holds the lease or has made the last transition.
  const ours = standing.attempt === attempt.request && attempt.sequence > 0 && state !== 'CLOSED';
  const failure = pending?.tokenDigest === token.digest ? pending.failure : undefined;
  const reach = (stage: string) => ledger.reach(attempt.id, stage);
  const unconsumed = pending?.tokenDigest === token.digest && pending.stage === 'ISSUED';
  const verdict =
    ours && !unconsumed
      ? resultOf(await settle(work, { scope: scopeOf(standing), token, reach }, INTERRUPTED)).verdict
      : failure;
  await ledger.end(attempt.id, verdict ?? verdictOf(interrupted()));
}

const interrupted = () =>
  new PhaselockError(INTERRUPTED, "the attempt was cut off; the broker's evidence shows how it ended");
