// How a transition comes to have a token: asked for, approved, drained, issued; or cancelled.
import { setTimeout as sleep } from 'node:timers/promises';
import { randomCapability, sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import { shortText } from '../../core/request-fields.js';
import type { AskEdgeRequest } from '../../gen/phaselock/v1/authority.js';
import type { DecideEdgeRequest } from '../../gen/phaselock/v1/orchestrator.js';
import type { VerifiedPolicy } from '../../policy/bundle.js';
import { requireEdge } from '../../policy/policy.js';
import { carriedGrants, entryGrants } from '../handles/grants.js';
import type { TaskChange } from '../tasks/change.js';
import {
  assertOpen,
  assertWorkable,
  contextExpired,
  evidenceFull,
  isEvidenceFull,
  quarantined,
} from '../tasks/snapshot.js';
import { isLeased, type Pending } from '../tasks/state.js';
import type { Access, Tasks } from '../tasks/tasks.js';
import { failAttempt, moveOf } from './lease.js';
import { hideSummary, readSummary } from './summary.js';

const DRAIN_POLL_MS = 20;

export interface Token {
  readonly token: string;
  readonly expiresAt: number;
}

/** Runs `request` and, if it leaves the task DRAINING, waits for calls in flight and then issues the token. */
export async function issueWhenDrained(
  tasks: Tasks,
  access: Access,
  request: (change: TaskChange) => Promise<void>,
): Promise<Token | undefined> {
  const attempt = async (change: TaskChange) => {
    const { pending } = change.task;
    return pending?.stage === 'DRAINING' ? ((await issueIfDrained(change, pending)) ?? pending.id) : undefined;
  };
  let outcome = await tasks.change(access, async (change) => {
    await request(change);
    return attempt(change);
  });
  while (typeof outcome === 'number') {
    const id = outcome;
    await sleep(DRAIN_POLL_MS);
    outcome = await tasks.change(access, async (change) => {
      if (change.task.pending?.id !== id)
        fail('NO_TRANSITION', 'the transition was cancelled or replaced while it waited');
      return (await attempt(change)) ?? fail('TRANSITION_PENDING', 'another request was given the token');
    });
  }
  return outcome;
}

async function issueIfDrained(change: TaskChange, pending: Pending): Promise<Token | undefined> {
  const { task, now } = change;
  if (now < pending.drainUntil && task.calls.some((call) => call.state !== 'UNKNOWN')) return undefined;
  if (pending.request && pending.request.revision !== task.head.revision) {
    fail('REVISION_CONFLICT', 'a result arrived after the edge was approved; ask again');
  }
  const token = `plt_${randomCapability()}`;
  const expiresAt = now + (await change.policy(pending.policy)).limits.tokenLifetime;
  pending.stage = 'ISSUED';
  pending.token = { digest: sha256(token), sequence: ++task.sequence, revision: task.head.revision, expiresAt };
  const { digest: tokenDigest, sequence, revision } = pending.token;
  change.record({ type: 'transition.issued', ...moveOf(task, pending), tokenDigest, sequence, revision, expiresAt });
  return { token, expiresAt };
}

type Request = Pick<Pending, 'stage' | 'to' | 'reset' | 'reason' | 'holder' | 'request'> & { irrevocable?: boolean };

/** From here on the task is frozen. */
function freeze(change: TaskChange, policy: VerifiedPolicy, request: Request): void {
  const { task } = change;
  const drainUntil = change.now + policy.limits.callDrain;
  task.pending = { irrevocable: false, ...request, id: task.chain.seq + 1, policy: policy.digest, drainUntil };
  const needsApproval = request.stage === 'AWAITING_APPROVAL';
  change.record({ type: 'transition.requested', ...moveOf(task, task.pending), needsApproval });
}

function assertEdgePossible(change: TaskChange): void {
  const { pending, contextExpiresAt } = change.task;
  assertOpen(change);
  if (pending?.irrevocable) throw quarantined();
  if (pending?.stage === 'QUARANTINED' || isLeased(pending)) assertWorkable(change);
  if (isEvidenceFull(change)) throw evidenceFull(change);
  if (change.now >= contextExpiresAt) throw contextExpired();
}

export async function requestTransition(change: TaskChange, to: string): Promise<void> {
  assertEdgePossible(change);
  const policy = await change.policy(change.newestPolicy);
  requireEdge(policy, change.task.phase, to);
  freeze(change, policy, { stage: 'DRAINING', to, reset: false, reason: '', holder: 'orchestrator' });
}

/** A reset keeps nothing, so it can replace any attempt, whatever that did to the store. */
export async function requestReset(change: TaskChange, toPhase: string, reason: string): Promise<void> {
  assertOpen(change);
  shortText('reason', reason);
  const { phase, pending } = change.task;
  const to = toPhase || phase;
  const policy = await change.policy(change.newestPolicy);
  if (!policy.phases[to])
    fail('EDGE_NOT_ALLOWED', `the newest policy has no phase ${quote(to)}; name one to reset into`);
  const irrevocable = pending?.irrevocable === true || pending?.next !== undefined;
  if (isLeased(pending)) failAttempt(change, pending, 'LEASE_REVOKED', []);
  freeze(change, policy, { stage: 'DRAINING', to, reset: true, reason, holder: 'orchestrator', irrevocable });
}

/** An approval holds for one revision, policy and summary, which decide what the edge does, and for a limited time. */
export async function askEdge(change: TaskChange, asking: AskEdgeRequest): Promise<void> {
  assertEdgePossible(change);
  const { task, now } = change;
  const { pending, denial } = task;
  const { toPhase: to, revision, summary } = asking;
  if (pending && (pending.holder !== 'agent' || pending.to !== to)) assertWorkable(change);
  const policy = await change.policy(change.newestPolicy);
  const edge = requireEdge(policy, task.phase, to);
  const asked = { to, reset: false, reason: '', holder: 'agent' } as const;
  if (edge.takenBy === 'agent') return freeze(change, policy, { ...asked, stage: 'DRAINING' });

  if (revision !== task.head.revision || asking.policyDigest !== policy.digest) {
    fail('REVISION_CONFLICT', 'the context or the policy has changed since the request was worked out');
  }
  if (denial?.to === to && denial.revision === revision) {
    fail('EDGE_DENIED', `the edge to ${quote(to)} was denied${denial.reason && `: ${denial.reason}`}`);
  }
  const known = pending?.policy === policy.digest ? pending.request : undefined;
  if (known?.revision === revision && readSummary(change, change.keys) === summary) {
    if (known.approvedUntil === undefined) return;
    if (now < known.approvedUntil) return freeze(change, policy, { ...asked, stage: 'DRAINING', request: known });
  }

  const stated = asking.effect ?? fail('INVALID_REQUEST', 'the request does not state its effect');
  if (Buffer.byteLength(summary) > policy.context.maxItemBytes) fail('LIMIT_EXCEEDED', 'the summary is too large');
  const given = [...entryGrants(change, policy, to), ...carriedGrants(task, policy, edge)];
  const effect = { ...stated, grants: [...new Set([...given.map(({ record }) => record.name), ...stated.grants])] };
  const request = { revision, effect, summary: hideSummary(change, summary) };
  freeze(change, policy, { ...asked, stage: 'AWAITING_APPROVAL', request });
}

export async function decideEdge(
  change: TaskChange,
  { approve, reason, toPhase, request }: DecideEdgeRequest,
): Promise<void> {
  assertOpen(change);
  const { task } = change;
  const { pending } = task;
  if (pending?.stage !== 'AWAITING_APPROVAL' || !pending.request)
    fail('NO_TRANSITION', 'the task is not waiting for approval');
  if (toPhase && toPhase !== pending.to)
    fail('NO_TRANSITION', `the task is waiting for the edge to ${quote(pending.to)}`);
  if (request && request !== pending.id)
    fail('NO_TRANSITION', `request ${request} is not the one that is waiting; look at the task again`);
  shortText('reason', reason, { optional: true });
  change.record({ type: 'transition.decided', ...moveOf(task, pending), reason, approved: approve });
  if (approve) {
    pending.stage = 'APPROVED';
    pending.request.approvedUntil = change.now + (await change.policy(pending.policy)).limits.tokenLifetime;
  } else {
    task.denial = { to: pending.to, revision: task.head.revision, reason };
    delete task.pending;
  }
}

export function cancelTransition(change: TaskChange): void {
  assertOpen(change);
  const { task } = change;
  const pending = task.pending ?? fail('NO_TRANSITION', 'no transition is pending');
  if (pending.irrevocable || pending.next?.committed) throw quarantined();
  change.record({ type: 'transition.cancelled', ...moveOf(task, pending), leaseRevoked: isLeased(pending) });
  pending.cancelled = true;
  // Once Prepare has allowed the swap, only the store can show that nothing was committed.
  if (pending.next) return;
  if (isLeased(pending)) failAttempt(change, pending, 'LEASE_REVOKED', []);
  delete task.pending;
}
