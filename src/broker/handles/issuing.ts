// Minting, filling a slot and revoking.
import { sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import { boundedCount } from '../../core/request-fields.js';
import type { Handle } from '../../gen/phaselock/v1/common.js';
import type { TaskChange } from '../tasks/change.js';
import { assertOpen, assertWorkable } from '../tasks/snapshot.js';
import { assertGrantActive, findGrant, requireGrant, sealedGrant, sourceOf } from './grants.js';
import { countLiveHandles, handleRecord, mintHandle, revokeHandles } from './ledger.js';

export async function mint(
  change: TaskChange,
  name: string,
  wanted: number,
): Promise<{ handles: Handle[]; receipt: string }> {
  assertWorkable(change);
  const count = boundedCount('count', wanted, 1, 64);
  const { policy, phase } = await change.phase();
  const grant = requireGrant(change.task, name);
  assertGrantActive(change, grant);
  if ((await countLiveHandles(change)) + count > policy.limits.maxHandles) {
    fail('LIMIT_EXCEEDED', `the task would have more than ${policy.limits.maxHandles} live handles`);
  }
  const handles = await Promise.all(Array.from({ length: count }, () => mintHandle(change, grant, policy, phase)));
  return { handles, receipt: change.record({ type: 'handles.minted', handles: handles.map(handleRecord) }).jws };
}

/** A repeat with the very same sealed value gets another handle. */
export async function fillSlot(
  change: TaskChange,
  rule: string,
  sealed: string,
): Promise<{ handle: Handle | undefined; receipt: string }> {
  assertWorkable(change);
  const { task } = change;
  const { policy, phase } = await change.phase();
  if (!phase.grants.includes(rule) || sourceOf(policy, rule)?.from !== 'put') {
    fail('GRANT_UNKNOWN', `this phase has no slot ${quote(rule)}`);
  }
  const filled = findGrant(task, rule);
  if (filled) {
    if (filled.version !== sha256(sealed)) fail('SLOT_FILLED', `slot ${quote(rule)} has a value already`);
    const { handles, receipt } = await mint(change, rule, 1);
    return { handle: handles[0], receipt };
  }
  const grant = sealedGrant(change, policy, rule, { name: rule, sealed });
  assertGrantActive(change, grant);
  task.grants.push(grant);
  const handle = await mintHandle(change, grant, policy, phase);
  const { jws } = change.record({ type: 'grant.filled', grant: grant.record, handles: [handleRecord(handle)] });
  return { handle, receipt: jws };
}

/** Revokes one grant or, without a name, all. */
export async function revoke(change: TaskChange, name: string): Promise<{ grants: string[]; handles: number }> {
  assertOpen(change);
  const { task } = change;
  const targets = name ? [requireGrant(task, name)] : [...task.grants, ...(task.pending?.next?.grants ?? [])];
  for (const grant of targets) grant.revoked = true;
  const grants = targets.map((grant) => grant.record.name);
  const handles = await revokeHandles(change, name);
  const { seq } = change.record({ type: 'grants.revoked', grants, handleCount: handles }).event;
  const rule = name ? requireGrant(task, name).record.rule : '*';
  task.bar = { rules: [...new Set([...(task.bar?.rules ?? []), rule])], seq };
  return { grants, handles };
}
