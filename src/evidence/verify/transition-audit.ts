// Replays transitions and resets: one token, one live lease, and the stages in order (AID-I-004.007-G001).
import { canonicalJson } from '../../core/digest.js';
import type { Event, EventType, LeaseCheck, LeaseRecord } from '../events.js';
import type { ContextAudit } from './context-audit.js';
import type { Expect } from './report.js';

export type TransitionEvent = Event<Extract<EventType, `transition.${string}`>>;
type Stage = 'asked' | 'allowed' | 'issued' | 'begun' | 'prepared' | 'committed' | 'failed' | 'quarantined';

interface Pending {
  readonly request: Event<'transition.requested'>;
  stage: Stage;
  cancelled?: boolean;
  token?: Event<'transition.issued'>;
  lease?: LeaseRecord;
  nextPolicy?: string;
  prepared?: Event<'transition.prepared'>;
  committed?: Event<'transition.committed'>;
}

/** An event is timed at its lease's first check, which comes a moment after the token was judged. */
const TOKEN_SLACK_MS = 30_000;
const LEASED: readonly Stage[] = ['begun', 'prepared', 'committed'];

const MAY_FOLLOW: Record<Exclude<TransitionEvent['type'], 'transition.requested'>, readonly Stage[]> = {
  'transition.decided': ['asked'],
  'transition.issued': ['allowed'],
  'transition.cancelled': ['asked', 'allowed', 'issued', 'begun', 'prepared', 'failed'],
  'transition.begun': ['issued'],
  'transition.prepared': ['begun'],
  'transition.committed': ['prepared'],
  'transition.passed': ['committed'],
  'transition.failed': ['issued', ...LEASED],
  'transition.reconciled': ['quarantined'],
};

export class TransitionAudit {
  /** While it is set, the task is frozen. */
  pending: Pending | undefined;
  #sequence = 0;
  readonly #consumed = new Set<string>();

  constructor(private readonly context: ContextAudit) {}

  /** `phase` is the task's before the event. */
  take(event: TransitionEvent, phase: string, expect: Expect): void {
    if (event.type === 'transition.requested') return this.#requested(event, phase, expect);
    const { pending } = this;
    const inOrder = pending !== undefined && MAY_FOLLOW[event.type].includes(pending.stage);
    expect(inOrder, `${event.type} is out of order: the transition is ${pending?.stage ?? 'not requested'}`);
    if (!pending) return;
    const { request } = pending;
    if ('to' in event) {
      const same = event.from === request.from && event.to === request.to && event.reset === request.reset;
      expect(same, 'the step is for another edge than was requested');
    }

    switch (event.type) {
      case 'transition.decided':
        pending.stage = 'allowed';
        if (!event.approved) this.pending = undefined;
        return;
      case 'transition.issued':
        expect(event.sequence > this.#sequence, "the token's sequence does not rise");
        [this.#sequence, pending.token, pending.stage] = [event.sequence, event, 'issued'];
        return;
      case 'transition.cancelled':
        pending.cancelled = true;
        if (!LEASED.includes(pending.stage)) this.pending = undefined;
        return;
      case 'transition.begun':
        this.#consume(pending, event, expect);
        [pending.nextPolicy, pending.stage] = [event.nextPolicy, 'begun'];
        return checkLease(pending, event, ['after_authorization'], expect);
      case 'transition.prepared':
        [pending.prepared, pending.stage] = [event, 'prepared'];
        return checkLease(pending, event, stagesOfPrepare(event), expect);
      case 'transition.committed':
        [pending.committed, pending.stage] = [event, 'committed'];
        return checkLease(pending, event, ['after_commit'], expect);
      case 'transition.passed':
        return this.#passed(pending, event, expect);
      case 'transition.failed':
        return this.#failed(pending, event, expect);
      case 'transition.reconciled':
        expect(isOfToken(event.lease, pending), 'the fresh lease is for another token');
        [pending.lease, pending.cancelled, pending.stage] = [event.lease, false, 'prepared'];
    }
  }

  #requested(request: Event<'transition.requested'>, phase: string, expect: Expect): void {
    const stage = this.pending?.stage;
    const replaceable = !stage || (stage === 'quarantined' ? request.reset : !LEASED.includes(stage));
    expect(replaceable, `a request replaces a transition that is ${stage}`);
    expect(request.from === phase, 'the edge does not leave the phase that the task is in');
    expect(!request.reset || request.reason !== '', 'the reset gives no reason');
    this.pending = { request, stage: request.needsApproval ? 'asked' : 'allowed' };
  }

  #consume(pending: Pending, { lease, time }: Event<'transition.begun' | 'transition.failed'>, expect: Expect): void {
    expect(!this.#consumed.has(lease.tokenDigest), 'a token was consumed twice');
    this.#consumed.add(lease.tokenDigest);
    expect(isOfToken(lease, pending), 'the lease is not for the token that was issued');
    expect(time < (pending.token?.expiresAt ?? Infinity) + TOKEN_SLACK_MS, 'an expired token was consumed');
    pending.lease = lease;
  }

  #passed(pending: Pending, event: Event<'transition.passed'>, expect: Expect): void {
    const { prepared, committed, token } = pending;
    const { commit } = event;
    checkLease(pending, event, ['after_readback_before_return'], expect);
    const asPrepared =
      commit.outputDigest === prepared?.outputDigest && commit.constraintDigest === prepared.constraintDigest;
    const asCommitted = commit.digest === committed?.digest && commit.revision === committed.revision;
    expect(asPrepared && asCommitted && isOfToken(commit, pending), 'the commit is not the one that was prepared');
    expect(event.reset || token?.revision === this.context.revision, 'the context was written to after the token');
    expect(
      event.phase === event.to && event.policy === pending.nextPolicy,
      'the task did not arrive where it was sent',
    );
    this.context.crossed(event, expect);
    this.pending = undefined;
  }

  #failed(pending: Pending, event: Event<'transition.failed'>, expect: Expect): void {
    if (pending.stage === 'issued') this.#consume(pending, event, expect);
    expect(event.lease.id === pending.lease?.id, 'the step is under another lease');
    expect(event.committed || !pending.committed, 'a committed transition was treated as aborted');
    const kept = event.committed ? [] : (pending.prepared?.grants ?? []);
    expect(
      kept.every(({ name }) => event.revokedGrants.includes(name)),
      'an aborted transition keeps a pending grant',
    );
    pending.stage = event.committed ? 'quarantined' : 'failed';
    if (pending.cancelled && !event.committed) this.pending = undefined;
  }
}

const isOfToken = ({ tokenDigest, sequence }: Pick<LeaseRecord, 'tokenDigest' | 'sequence'>, { token }: Pending) =>
  tokenDigest === token?.tokenDigest && sequence === token.sequence;

/** A pair of checks around each pending grant, whose name ends in the id of its item. */
function stagesOfPrepare({ grants }: Event<'transition.prepared'>): string[] {
  const ids = grants.map(({ name }) => /\d+$/.exec(name)?.[0]);
  return [...ids.flatMap((id) => [`before_demote:${id}`, `after_demote:${id}`]), 'before_cas'];
}

function checkLease(
  pending: Pending,
  { lease, checks }: { lease: LeaseRecord; checks: readonly LeaseCheck[] },
  stages: readonly string[],
  expect: Expect,
): void {
  expect(canonicalJson(lease) === canonicalJson(pending.lease ?? {}), 'the step is under another lease');
  expect(checks.map(({ stage }) => stage).join() === stages.join(), "the lease's checks are not the step's stages");
  const live = !pending.cancelled && checks.every(({ state, time }) => state === 'ACTIVE' && time < lease.expiresAt);
  expect(live, 'the step went on under a lease that had expired or was revoked');
}
