// The four steps of a transition under its lease (AID-I-004.007-G001). Each returns its signed event. A step that ends
// the attempt without PASS returns that event instead of throwing, since the ending must be committed.
import { randomId, sameDigest, sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import { isReason } from '../../core/reasons.js';
import { shortText } from '../../core/request-fields.js';
import { keyProof, openOutbox } from '../../evidence/outbox.js';
import { commitStatement, constraintDigest, type CommitStatement } from '../../evidence/statements.js';
import type {
  AbortRequest,
  BeginRequest,
  CommittedRequest,
  FinishRequest,
  PrepareRequest,
} from '../../gen/phaselock/v1/authority.js';
import { demotedGrantName, requireEdge } from '../../policy/policy.js';
import { sealedGrant } from '../handles/grants.js';
import type { TaskChange } from '../tasks/change.js';
import { newContextKey, unwrapContextKey } from '../tasks/context-key.js';
import { assertOpen } from '../tasks/snapshot.js';
import { isLeased, type GrantState, type NextEpoch } from '../tasks/state.js';
import { failAttempt, LeaseChecks, moveOf, recordStep, type Leased } from './lease.js';
import { startEpoch } from './next-epoch.js';

export async function begin(
  change: TaskChange,
  store: string,
  request: BeginRequest,
): Promise<{ receipt: string; key: Buffer }> {
  const receipt = await consumeToken(change, store, request);
  const { pending, session } = change.task;
  const key = pending?.store === store && pending.nextKey;
  return { receipt, key: key ? unwrapContextKey(change.keys, session, key) : Buffer.alloc(0) };
}

/** A token that is refused here stays as it was. */
async function consumeToken(change: TaskChange, store: string, request: BeginRequest): Promise<string> {
  assertOpen(change);
  const { task, now, sql } = change;
  const { pending, attempt, head, session } = task;
  const id = shortText('request_id', request.attempt, { max: 128 });
  const tokenDigest = sha256(request.token);
  if (attempt?.id === id && (!request.token || attempt.tokenDigest === tokenDigest))
    return change.receiptAt(attempt.seq);

  if (pending?.stage !== 'ISSUED' || pending.token?.digest !== tokenDigest) {
    const select = 'SELECT consumed_at FROM consumed_tokens WHERE session = ? AND digest = ?';
    if ((await sql.query(select, session, tokenDigest)).length > 0) fail('TOKEN_REPLAY', 'the token has been used');
    fail('TOKEN_INVALID', "the token is not this task's, or it has been cancelled or replaced");
  }
  const { token, reset } = pending;
  if (reset !== request.reset) fail('TOKEN_INVALID', `the token is for ${reset ? 'Reset' : 'Apply'}`);
  if (now >= token.expiresAt) fail('TOKEN_EXPIRED', 'the token has expired; whoever issued it can issue another');
  if (!reset && token.revision !== head.revision) {
    fail('TOKEN_STALE', 'the context was written to after the token was issued; whoever issued it can issue another');
  }
  const policy = await change.policy(pending.policy);
  if (policy.version < change.minimumPolicyVersion) fail('POLICY_ROLLED_BACK', "the token's policy has been withdrawn");

  sql.write('INSERT INTO consumed_tokens (session, digest, consumed_at) VALUES (?, ?, ?)', session, tokenDigest, now);
  const lease = { id: randomId(), tokenDigest, sequence: token.sequence, expiresAt: now + policy.limits.leaseLifetime };
  const leased = Object.assign(pending, { stage: 'LEASED', lease, store } as const);
  task.attempt = { id, tokenDigest, seq: 0 };
  const checks = new LeaseChecks(change, leased);
  if (!(await checks.holds('after_authorization'))) return checks.fail();
  pending.nextKey = newContextKey(change.keys, task.session);
  return recordStep(change, {
    type: 'transition.begun',
    ...moveOf(task, pending),
    lease,
    checks: checks.made,
    principal: task.principal,
    revision: head.revision,
    head: head.digest,
    nextItemId: head.nextItemId,
    nextPolicy: pending.policy,
  });
}

/** Runs a later step of the attempt. If the attempt has ended, or `step` has nothing to add, repeats its last event. */
async function underLease(
  change: TaskChange,
  store: string,
  tokenDigest: string,
  step: (pending: Leased, checks: LeaseChecks) => string | undefined | Promise<string | undefined>,
): Promise<string> {
  assertOpen(change);
  const { attempt, pending } = change.task;
  if (attempt?.tokenDigest !== tokenDigest) fail('TOKEN_STALE', 'a later attempt has replaced this one');
  if (!isLeased(pending)) return change.receiptAt(attempt.seq);
  if (store !== pending.store) fail('CONTEXT_MISSING', "the transition is in another sidecar's store");
  return (await step(pending, new LeaseChecks(change, pending))) ?? change.receiptAt(attempt.seq);
}

export const prepare = (change: TaskChange, store: string, request: PrepareRequest): Promise<string> =>
  underLease(change, store, request.tokenDigest, (pending, checks) => {
    if (!pending.next) return makeNextEpoch(change, pending, checks, request);
    if (pending.next.outputDigest !== request.outputDigest)
      fail('TRANSITION_INTERRUPTED', 'another sidecar has prepared this attempt');
    return undefined;
  });

async function makeNextEpoch(
  change: TaskChange,
  pending: Leased,
  checks: LeaseChecks,
  request: PrepareRequest,
): Promise<string> {
  const { task } = change;
  const { lease, reset } = pending;
  if (!reset && pending.token?.revision !== task.head.revision) return failAttempt(change, pending, 'TOKEN_STALE', []);
  const key = pending.nextKey;
  if (!key || !sameDigest(request.keyProof, keyProof(unwrapContextKey(change.keys, task.session, key)))) {
    fail('BINDING_MISMATCH', "the sidecar does not hold the next epoch's key");
  }
  const policy = await change.policy(pending.policy);
  const demoteTo = reset ? undefined : requireEdge(policy, task.phase, pending.to).demoteTo;
  const { demotions, outputDigest, priorSequence } = request;
  if (demotions.length > policy.limits.maxGrants) fail('LIMIT_EXCEEDED', 'the transition makes too many grants');

  const grants: GrantState[] = [];
  const names = new Set(task.grants.map((grant) => grant.record.name));
  let afterLast: string[] = [];
  for (const { itemId, label, sourceDigest, sealed } of demotions) {
    const rule = demoteTo?.[label] ?? fail('BINDING_MISMATCH', `the edge does not demote ${quote(label)}`);
    const name = demotedGrantName(rule, itemId);
    if (names.has(name)) fail('BINDING_MISMATCH', `item ${itemId} has a grant already`);
    names.add(name);
    if (pending.request && !pending.request.effect.grants.includes(name)) {
      fail('BINDING_MISMATCH', `grant ${quote(name)} is not one of those that were approved`);
    }
    if (!(await checks.holds(...afterLast, `before_demote:${itemId}`))) return checks.fail(grants);
    grants.push(sealedGrant(change, policy, rule, { name, sealed, sourceDigest }));
    afterLast = [`after_demote:${itemId}`];
  }
  if (!(await checks.holds(...afterLast, 'before_cas'))) return checks.fail(grants);

  const { sequence, tokenDigest, expiresAt: leaseExpiresAt } = lease;
  const constraint = constraintDigest({
    session: task.session,
    expectedRevision: task.head.revision,
    priorSequence,
    sequence,
    tokenDigest,
    leaseExpiresAt,
    outputDigest,
  });
  delete pending.nextKey;
  pending.stage = 'PREPARED';
  pending.next = { key, grants, outputDigest, constraintDigest: constraint, leaseExpiresAt, committed: false };
  return recordStep(change, {
    type: 'transition.prepared',
    lease,
    checks: checks.made,
    outputDigest,
    constraintDigest: constraint,
    grants: grants.map((grant) => grant.record),
  });
}

/** T28: the commit must repeat what was prepared. */
const echoes = (commit: CommitStatement, { task }: TaskChange, { lease }: Leased, next: NextEpoch): boolean =>
  commit.epoch === task.epoch + 1 &&
  commit.revision > task.head.revision &&
  commit.sequence === lease.sequence &&
  commit.tokenDigest === lease.tokenDigest &&
  commit.leaseExpiresAt === next.leaseExpiresAt &&
  commit.outputDigest === next.outputDigest &&
  commit.constraintDigest === next.constraintDigest;

export const committed = (change: TaskChange, store: string, request: CommittedRequest): Promise<string> =>
  underLease(change, store, request.tokenDigest, async (pending, checks) => {
    if (pending.stage === 'COMMITTED') return undefined;
    const next = pending.next ?? fail('BINDING_MISMATCH', 'nothing was prepared');
    next.committed = true;
    const key = unwrapContextKey(change.keys, change.task.session, next.key);
    const commit = openOutbox(request.outbox, key, commitStatement);
    if (!commit || !echoes(commit, change, pending, next)) return failAttempt(change, pending, 'READBACK_MISMATCH', []);
    next.commit = commit;
    if (!(await checks.holds('after_commit'))) return checks.fail();
    pending.stage = 'COMMITTED';
    const { revision, digest } = commit;
    return recordStep(change, {
      type: 'transition.committed',
      lease: pending.lease,
      checks: checks.made,
      revision,
      digest,
    });
  });

export const finish = (change: TaskChange, store: string, request: FinishRequest): Promise<string> =>
  underLease(change, store, request.tokenDigest, async (pending, checks) => {
    const { next } = pending;
    if (pending.stage !== 'COMMITTED' || !next?.commit) fail('BINDING_MISMATCH', 'no commit has been reported');
    if (request.headDigest !== next.commit.digest || request.storedDigest !== next.commit.storedDigest) {
      return failAttempt(change, pending, 'READBACK_MISMATCH', []);
    }
    const policy = await change.policy(pending.policy);
    if (!(await checks.holds('after_readback_before_return'))) return checks.fail();
    const move = moveOf(change.task, pending);
    const revokedHandles = await startEpoch(change, policy, pending, next, next.commit);
    return recordStep(change, {
      type: 'transition.passed',
      ...move,
      lease: pending.lease,
      checks: checks.made,
      commit: next.commit,
      grants: change.task.grants.map((grant) => grant.record),
      revokedHandles,
    });
  });

export const abort = (change: TaskChange, store: string, request: AbortRequest): Promise<string> =>
  underLease(change, store, request.tokenDigest, async (pending, checks) => {
    if (!isReason(request.reason)) fail('INVALID_REQUEST', 'the reason is not one of the closed list');
    if (request.committed && pending.next) pending.next.committed = true;
    if (request.reason === 'TRANSITION_INTERRUPTED' && !(await checks.holds('at_settlement'))) return checks.fail();
    return failAttempt(change, pending, request.reason, checks.made);
  });

/** Gives a quarantined transition a fresh lease, under which any sidecar of its store does the readback and Finish. */
export async function reconcile(change: TaskChange): Promise<void> {
  assertOpen(change);
  const { pending } = change.task;
  if (pending?.stage !== 'QUARANTINED' || !pending.lease) fail('NO_TRANSITION', 'the task is not quarantined');
  const { leaseLifetime } = (await change.policy(pending.policy)).limits;
  const lease = { ...pending.lease, id: randomId(), expiresAt: change.now + leaseLifetime };
  Object.assign(pending, { stage: 'RECONCILING', lease, cancelled: false } as const);
  recordStep(change, { type: 'transition.reconciled', lease, checks: [] });
}
