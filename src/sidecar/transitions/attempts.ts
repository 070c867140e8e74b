// One attempt at a transition or reset, from its token to its verdict, with each stage in the ledger.
import { randomId, sha256 } from '../../core/digest.js';
import { fail, PhaselockError, toPhaselockError } from '../../core/errors.js';
import { verdictOf } from '../../core/verdict.js';
import { TransitionResult } from '../../gen/phaselock/v1/sidecar.js';
import { scopeOf, type Standing } from '../authority.js';
import type { Work } from '../parts.js';
import type { Attempt } from './ledger.js';
import type { Plan } from './planning.js';
import { conclude, settle, type Target } from './settling.js';
import { hasEnded, readStep, resultOf, type Ending, type StepReceipt } from './steps.js';
import { prepareAndSwap } from './swapping.js';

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
  await ledger.start(attempt);
  // An attempt without a verdict is settled later, so once it is in the ledger a failure to write there loses nothing.
  const note = (writing: Promise<void>) =>
    writing.catch((err: unknown) => log.error({ err }, 'the ledger could not be written'));
  const reach = (stage: string) => ledger.reach(attempt.id, stage);

  const progress = { tokenSent: false, committedRevision: 0 };
  try {
    const plan = await makePlan();
    progress.tokenSent = true;
    const { token, id, reset } = request;
    const { step } = await authority.ask('begin', { token, attempt: id, reset });
    const begun = readStep(authority, step, token && attempt.tokenDigest);
    const { sequence, tokenDigest: digest } = begun.event.lease;
    const target = { scope: scopeOf(standing), token: { sequence, digest }, reach };
    const result = await carryThrough(work, standing, plan, begun, target, progress);
    await note(ledger.end(attempt.id, result.verdict ?? fail('INTERNAL', 'the attempt has no verdict')));
    return result;
  } catch (thrown) {
    const error = toPhaselockError(thrown);
    // After a fault, nobody knows where the attempt stands, so it stays open.
    if (!progress.tokenSent || error.control !== 'ERROR') await note(ledger.end(attempt.id, verdictOf(error)));
    else await note(ledger.flush(attempt.id));
    if (!progress.committedRevision) throw error;
    log.warn({ err: error }, 'a committed transition could not be finished');
    return failedResult(error, progress.committedRevision);
  }
}

async function carryThrough(
  work: Work,
  standing: Standing,
  plan: Plan | undefined,
  begun: StepReceipt,
  target: Target,
  progress: { committedRevision: number },
): Promise<TransitionResult> {
  if (hasEnded(begun)) return resultOf(begun);
  if (!plan || !isBegun(begun)) return resultOf(await settle(work, target, INTERRUPTED));
  target.reach?.('begun');

  const swapped = await prepareAndSwap(work, standing, plan, begun, target).catch(toPhaselockError);
  if (swapped instanceof Error) {
    if (swapped.reason === 'INTERNAL') work.log.error({ err: swapped }, 'a transition failed');
    return resultOf(await settle(work, target, swapped.reason), swapped);
  }
  if ('event' in swapped) return resultOf(swapped);
  progress.committedRevision = swapped.open.header.revision;
  work.sessions.forget(work.authority.session);
  target.reach?.('swapped');

  const ending: Ending = await conclude(work, target, swapped.outbox, begun.event.lease);
  if (ending.event.type === 'transition.passed') work.sessions.keep(work.authority.session, swapped.open);
  return { ...resultOf(ending), committedRevision: progress.committedRevision };
}

const isBegun = (step: StepReceipt): step is Parameters<typeof prepareAndSwap>[3] =>
  step.event.type === 'transition.begun';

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
