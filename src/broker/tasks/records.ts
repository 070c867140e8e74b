// Receipts for what sidecars write to a context and export from it.
import { fail, quote } from '../../core/errors.js';
import { openOutbox, parseStatement } from '../../evidence/outbox.js';
import {
  countRanges,
  exportStatement,
  toRanges,
  writeStatement,
  type Disposition,
  type ExportStatement,
} from '../../evidence/statements.js';
import type { Handle } from '../../gen/phaselock/v1/common.js';
import { findGrant, grantStatus } from '../handles/grants.js';
import { handleRecord, mintHandle, stillFresh } from '../handles/ledger.js';
import type { TaskChange } from './change.js';
import { assertOpen, assertWorkable } from './snapshot.js';
import type { GrantState } from './state.js';

const moved = (): never => fail('REVISION_CONFLICT', 'the context has moved on since it was read');

/**
 * Advances the head and returns the receipt, or '' if the write is the head already. A write that raced a token is
 * recorded too, and makes the token stale.
 */
export async function recordWrite(change: TaskChange, store: string, outbox: string): Promise<string> {
  const { task } = change;
  assertOpen(change);
  const write =
    openOutbox(outbox, change.contextKey(), writeStatement) ??
    fail('CONTEXT_UNRECEIPTED', "the context's last write has no receipt and was not made with this epoch's key");
  if (write.digest === task.head.digest) return '';
  if (write.previous !== task.head.digest || write.revision !== task.head.revision + 1) moved();
  // From Prepare on, the store may drop this write for the next epoch, so it must not be acknowledged.
  if (task.pending?.next) assertWorkable(change);

  const { revision, digest, nextItemId, size } = write;
  task.head = { revision, digest, nextItemId, items: size.items };
  task.store = store;
  task.calls = task.calls.filter((call) => call.state !== 'ANSWERED' || call.reservation !== write.reservation);
  if (write.lifetime && change.now < task.contextExpiresAt) task.contextExpiresAt = change.now + write.lifetime;
  return change.record({ type: 'context.written', write }).jws;
}

function handleDispositions(change: TaskChange, { handleItems }: ExportStatement): Disposition[] {
  const ids = { EXPORTED_HANDLE: [] as number[], HANDLE_INACTIVE: [] as number[] };
  for (const item of handleItems) {
    const grant = findGrant(change.task, item.grant);
    if (grant?.record.audience !== item.audience) {
      fail('HANDLE_MISBOUND', `item ${item.id} names a grant that this epoch does not have for that audience`);
    }
    ids[grantStatus(change, grant) === 'ACTIVE' ? 'EXPORTED_HANDLE' : 'HANDLE_INACTIVE'].push(item.id);
  }
  return (['EXPORTED_HANDLE', 'HANDLE_INACTIVE'] as const)
    .filter((state) => ids[state].length > 0)
    .map((state) => ({ state, lane: 'secret_handles', ids: toRanges(ids[state]) }));
}

/** Checks an export against the head and the grants, and hands out a live handle for each grant that has uses left. */
export async function recordExport(
  change: TaskChange,
  json: string,
  held: Readonly<Record<string, string>>,
): Promise<{ receipt: string; handles: Handle[] }> {
  const { task } = change;
  assertWorkable(change);
  const { policy, phase } = await change.phase();
  const statement = parseStatement(json, exportStatement);
  const { epoch, revision, digest, population, dispositions, handleItems } = statement;
  if (epoch !== task.epoch || revision !== task.head.revision || digest !== task.head.digest) moved();
  const accounted = dispositions.reduce((total, { ids }) => total + countRanges(ids), handleItems.length);
  if (population !== task.head.items || accounted !== population) {
    fail('BINDING_MISMATCH', `the export accounts for ${accounted} of the context's ${task.head.items} items`);
  }

  const revoked = task.grants.find((grant) => grant.revoked)?.record.name;
  if (revoked) fail('GRANT_REVOKED', `grant ${quote(revoked)} is revoked; move the task on or reset it`);
  const handleFor = async (grant: GrantState) => {
    const earlier = Object.hasOwn(held, grant.record.name) ? held[grant.record.name] : undefined;
    return (earlier && (await stillFresh(change, grant, earlier))) || mintHandle(change, grant, policy, phase);
  };
  const handles = await Promise.all(
    task.grants.filter((grant) => grantStatus(change, grant) === 'ACTIVE').map(handleFor),
  );
  const { jws } = change.record({
    type: 'context.exported',
    export: statement,
    handleDispositions: handleDispositions(change, statement),
    handles: handles.map(handleRecord),
  });
  return { receipt: jws, handles };
}
