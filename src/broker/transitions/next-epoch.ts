import type { CommitStatement } from '../../evidence/statements.js';
import type { VerifiedPolicy } from '../../policy/bundle.js';
import { findEdge } from '../../policy/policy.js';
import { carriedGrants, destroySealed, entryGrants } from '../handles/grants.js';
import { revokeHandles } from '../handles/ledger.js';
import type { TaskChange } from '../tasks/change.js';
import type { NextEpoch, Pending } from '../tasks/state.js';

/**
 * Moves the task into the prepared epoch: the old key, handles and sealed values are destroyed, and the new grants
 * become usable. Returns how many handles were revoked.
 */
export async function startEpoch(
  change: TaskChange,
  policy: VerifiedPolicy,
  { id, to, reset, store }: Pending,
  next: NextEpoch,
  commit: CommitStatement,
): Promise<number> {
  const { task } = change;
  const carried = carriedGrants(task, policy, reset ? undefined : findEdge(policy, task.phase, to));
  const carriedNames = new Set(carried.map((grant) => grant.record.name));
  const isOther = ({ record }: { record: { name: string } }) => !carriedNames.has(record.name);
  if (reset) {
    // Also those of an attempt that this reset replaced.
    change.sql.write('DELETE FROM sealed_values WHERE session = ?', task.session);
    if (task.bar && task.bar.seq < id) delete task.bar;
  } else {
    destroySealed(change, task.grants.filter(isOther));
  }
  task.grants = [...entryGrants(change, policy, to).filter(isOther), ...carried, ...next.grants];

  task.phase = to;
  task.epoch++;
  task.policy = policy.digest;
  task.policyVersion = policy.version;
  task.key = next.key;
  task.store = store ?? task.store;
  task.head = {
    revision: commit.revision,
    digest: commit.digest,
    nextItemId: commit.nextItemId,
    items: commit.size.items,
  };
  if (commit.lifetime) task.contextExpiresAt = change.now + commit.lifetime;
  task.calls = task.calls.filter((call) => call.state !== 'ANSWERED');
  delete task.pending;
  delete task.denial;
  return revokeHandles(change);
}
