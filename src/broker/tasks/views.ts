// A task as its callers see it.
import { PhaselockError } from '../../core/errors.js';
import { verdictOf } from '../../core/verdict.js';
import type { Standing } from '../../gen/phaselock/v1/authority.js';
import type { Grant, PendingTransition, Task } from '../../gen/phaselock/v1/common.js';
import { grantStatus, usesLeft } from '../handles/grants.js';
import { isClosed, obstacle, type Snapshot } from './snapshot.js';
import { choreAt, storeOf, type Pending } from './state.js';

function stateOf(snapshot: Snapshot): string {
  const { pending, contextExpiresAt } = snapshot.task;
  if (isClosed(snapshot)) return 'CLOSED';
  if (pending?.stage === 'QUARANTINED' || pending?.stage === 'AWAITING_APPROVAL') return pending.stage;
  if (pending) return 'IN_TRANSITION';
  return snapshot.now >= contextExpiresAt ? 'EXPIRED' : 'ACTIVE';
}

const pendingView = ({
  id,
  to,
  reset,
  reason,
  stage,
  policy,
  token,
  lease,
  failure,
  request,
}: Pending): PendingTransition => ({
  request: id,
  toPhase: to,
  reset,
  reason,
  stage,
  policyDigest: policy,
  tokenDigest: token?.digest ?? '',
  sequence: token?.sequence ?? 0,
  expiresAt: (lease ?? token)?.expiresAt ?? 0,
  failure: failure && verdictOf(new PhaselockError(failure, 'the last attempt did not pass')),
  effect: request?.effect,
  summary: '',
});

export const grantViews = (snapshot: Snapshot): Grant[] =>
  snapshot.task.grants.map((grant) => {
    const { name, rule, secret, audience, operations, expiresAt } = grant.record;
    const standing = { usesLeft: usesLeft(snapshot.task, grant), state: grantStatus(snapshot, grant) };
    return { name, rule, secret, audience, operations: [...operations], expiresAt, ...standing };
  });

export function taskView(snapshot: Snapshot, withDetails = true): Task {
  const { task } = snapshot;
  const openCalls = withDetails ? task.calls.filter((call) => call.state !== 'ANSWERED') : [];
  return {
    tenant: task.tenant,
    task: task.task,
    session: task.session,
    principal: task.principal,
    agent: task.agent,
    state: stateOf(snapshot),
    phase: task.phase,
    epoch: task.epoch,
    revision: task.head.revision,
    policyDigest: task.policy,
    policyVersion: task.policyVersion,
    openedAt: task.openedAt,
    expiresAt: task.expiresAt,
    contextExpiresAt: task.contextExpiresAt,
    pending: task.pending && pendingView(task.pending),
    grants: withDetails ? grantViews(snapshot) : [],
    openCalls: openCalls.map(({ reservation, operation, state }) => ({ reservation, operation, state })),
  };
}

const NO_KEY = Buffer.alloc(0);

export function standingOf(snapshot: Snapshot, withDetails = false, contextKey: Buffer = NO_KEY): Standing {
  const { task, now, newestPolicy } = snapshot;
  const blocked = obstacle(snapshot);
  return {
    task: taskView(snapshot, withDetails),
    head: task.head,
    now,
    store: storeOf(task),
    newestPolicyDigest: newestPolicy,
    contextKey,
    blocked: blocked && verdictOf(blocked),
    attempt: task.pending?.stage === 'FAILED' ? '' : (task.attempt?.id ?? ''),
    needsSettling: !task.closure && (choreAt(task, now) ?? Infinity) <= now,
  };
}
