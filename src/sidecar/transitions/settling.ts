// Ends an attempt whatever became of the sidecar that began it. None of this needs a ticket or a key.
import { storedDigest } from '../../context/boxes.js';
import { storeKey, unlessCorrupt } from '../../context/stored.js';
import { sha256 } from '../../core/digest.js';
import { fail } from '../../core/errors.js';
import { perhapsUnused } from '../../core/meanwhile.js';
import type { Reason } from '../../core/reasons.js';
import type { LeaseRecord } from '../../evidence/events.js';
import { scopeOf, type Standing } from '../authority.js';
import type { Work } from '../parts.js';
import { checkLease, hasEnded, readStep, type Ending, type StepReceipt } from './steps.js';

/** A bar on a context that does not exist need only outlast any lease. */
const BAR_LIFETIME_MS = 24 * 60 * 60_000;

export interface Target {
  readonly scope: string;
  readonly token: { readonly sequence: number; readonly digest: string };
  /** Told of each stage that is reached. */
  readonly reach?: (stage: string) => void;
}

const ending = (step: StepReceipt): Ending =>
  hasEnded(step) ? step : fail('RECEIPT_INVALID', 'the broker did not end the attempt');

async function abort({ authority }: Work, { token }: Target, reason: Reason, committed: boolean): Promise<Ending> {
  const { step } = await authority.ask('abort', { tokenDigest: token.digest, reason, committed });
  return ending(readStep(authority, step, token.digest));
}

/** Has the store either show the commit or bar it for good, and goes on from there. `cause` is why, if it is barred. */
export async function settle(work: Work, target: Target, cause: Reason): Promise<Ending> {
  const fate = await work.store.settle(storeKey(target.scope), target.token, BAR_LIFETIME_MS);
  target.reach?.(fate === 'COMMITTED' ? 'found_committed' : 'barred');
  if (fate === 'BARRED') return abort(work, target, cause, false);
  work.sessions.forget(work.authority.session);
  const state = await unlessCorrupt(work.store.peek(storeKey(target.scope)), undefined);
  return state ? conclude(work, target, state.outbox) : abort(work, target, 'READBACK_MISMATCH', true);
}

/** From the store, never from the cache (T29). */
async function readBack({ store }: Work, { scope, token }: Target) {
  const stored = await unlessCorrupt(store.read(storeKey(scope)), undefined);
  if (!stored || sha256(stored.header) !== stored.digest) return undefined;
  return { tokenDigest: token.digest, headDigest: stored.digest, storedDigest: storedDigest(stored.boxes) };
}

/** Reports a commit (T28), reads it back meanwhile, and finishes. */
export async function conclude(work: Work, target: Target, outbox: string, lease?: LeaseRecord): Promise<Ending> {
  const { authority } = work;
  const tokenDigest = target.token.digest;
  const reading = perhapsUnused(readBack(work, target));
  const committed = readStep(authority, (await authority.ask('committed', { tokenDigest, outbox })).step, tokenDigest);
  if (hasEnded(committed)) return committed;
  checkLease(committed.event, ['after_commit'], lease);
  target.reach?.('committed');

  const readback = await reading;
  if (!readback) return abort(work, target, 'READBACK_MISMATCH', true);
  const finished = ending(readStep(authority, (await authority.ask('finish', readback)).step, tokenDigest));
  if (finished.event.type === 'transition.passed')
    checkLease(finished.event, ['after_readback_before_return'], committed.event.lease);
  return finished;
}

/** Settles the task's transition if the broker says that it needs it, and returns whether it did. */
export async function settleOverdue(work: Work, standing: Standing): Promise<boolean> {
  const { pending } = standing.task;
  if (!standing.needsSettling || !pending || standing.store !== work.store.id) return false;
  const token = { sequence: pending.sequence, digest: pending.tokenDigest };
  await settle(work, { scope: scopeOf(standing), token }, 'TRANSITION_INTERRUPTED');
  return true;
}
