import { randomId } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import { shortText } from '../../core/request-fields.js';
import { signTicket } from '../../core/ticket.js';
import type { EventBodies } from '../../evidence/events.js';
import type { OpenTaskRequest } from '../../gen/phaselock/v1/orchestrator.js';
import { parseSpiffeId } from '../../identity/spiffe-id.js';
import type { VerifiedPolicy } from '../../policy/bundle.js';
import { entryGrants } from '../handles/grants.js';
import { revokeHandles } from '../handles/ledger.js';
import type { TaskChange } from './change.js';
import { newContextKey } from './context-key.js';
import { assertOpen, isClosed } from './snapshot.js';
import type { TaskState } from './state.js';

export function newTask(request: OpenTaskRequest, policy: VerifiedPolicy, keys: KeyRing, now: number): TaskState {
  const phase = request.phase || policy.initialPhase;
  if (!policy.phases[phase]) fail('INVALID_REQUEST', `the policy has no phase ${quote(phase)}`);
  const session = randomId();
  return {
    tenant: request.tenant,
    task: request.task,
    session,
    principal: shortText('principal', request.principal),
    agent: parseSpiffeId(shortText('agent', request.agent, { max: 2048 })),
    openedAt: now,
    expiresAt: now + policy.limits.taskLifetime,
    phase,
    epoch: 1,
    policy: policy.digest,
    policyVersion: policy.version,
    key: newContextKey(keys, session),
    head: { revision: 0, digest: '', nextItemId: 1, items: 0 },
    store: '',
    contextExpiresAt: now + policy.context.lifetime,
    grants: [],
    used: [],
    calls: [],
    sequence: 0,
    chain: { seq: 0, digest: '' },
    evidenceBytes: 0,
    refusals: { windowStart: now, recorded: 0, suppressed: 0 },
  };
}

export async function openTask(change: TaskChange): Promise<string> {
  const { task } = change;
  task.grants = entryGrants(change, await change.policy(), task.phase);
  const { principal, agent, expiresAt } = task;
  change.record({ type: 'task.opened', principal, agent, expiresAt, grants: task.grants.map((grant) => grant.record) });
  return (await issueTicket(change)).ticket;
}

/** Its lifetime is the newest policy's, so that a task whose own policy has lapsed can still be moved on. */
export async function issueTicket(change: TaskChange): Promise<{ ticket: string; expiresAt: number }> {
  assertOpen(change);
  const { tenant, task, session, principal, agent } = change.task;
  const expiresAt = change.now + (await change.policy(change.newestPolicy)).limits.ticketLifetime;
  change.record({ type: 'ticket.issued', agent, expiresAt });
  return { ticket: signTicket({ tenant, task, session, principal, agent, expiresAt }, change.keys), expiresAt };
}

/** Destroys the task's keys and sealed values. It needs no policy, and does nothing to a closed task. */
export async function closeTask(change: TaskChange, cause: EventBodies['task.closed']['cause']): Promise<void> {
  const { task } = change;
  if (task.closure) return;
  const revokedHandles = await revokeHandles(change);
  change.sql.write('DELETE FROM sealed_values WHERE session = ?', task.session);
  task.closure = { at: change.now, found: false };
  task.grants = [];
  // The gateway may yet say what became of these.
  task.calls = task.calls.filter((call) => call.state !== 'ANSWERED' && !call.heard);
  delete task.key;
  delete task.pending;
  const { head, refusals } = task;
  change.record({
    type: 'task.closed',
    cause,
    revision: head.revision,
    revokedHandles,
    suppressedRefusals: refusals.suppressed,
  });
}

function assertOwnStore({ task }: TaskChange, store: string): void {
  if (task.store && task.store !== store) {
    fail('CONTEXT_MISSING', "the task is closed and its key destroyed, but its context is in another sidecar's store");
  }
}

/** Makes it durable that the context was there before a sidecar deletes it, so that a crash in between loses no proof. */
export async function beginDelete(
  change: TaskChange,
  { hasTicket, store }: { hasTicket: boolean; store: string },
  found: boolean,
): Promise<void> {
  if (!hasTicket && !isClosed(change)) fail('TICKET_INVALID', 'closing an open task needs its ticket');
  await closeTask(change, isClosed(change) ? 'expired' : 'agent');
  if (found && change.task.closure && store === change.task.store) change.task.closure.found = true;
}

export async function confirmDelete(change: TaskChange, store: string, residual: number): Promise<string> {
  const closure = change.task.closure ?? fail('INVALID_REQUEST', 'the task is not closed');
  if (closure.deletedSeq !== undefined) return change.receiptAt(closure.deletedSeq);
  assertOwnStore(change, store);
  if (residual > 0) fail('READBACK_MISMATCH', `${residual} records of the context survived its deletion`);
  const { head, contextExpiresAt } = change.task;
  const nothingToFind = head.revision === 0 || change.now >= contextExpiresAt;
  const receipt = change.record({ type: 'context.deleted', accounted: closure.found || nothingToFind, residual });
  closure.deletedSeq = receipt.event.seq;
  return receipt.jws;
}
