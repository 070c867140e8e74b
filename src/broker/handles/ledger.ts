// The handle ledger (AID-I-004.007-G002). A handle's row is changed only under the lock of its task.
import { keyedDigest, randomCapability } from '../../core/digest.js';
import { fail } from '../../core/errors.js';
import type { HandleRecord } from '../../evidence/events.js';
import type { Handle } from '../../gen/phaselock/v1/common.js';
import type { Phase, Policy } from '../../policy/policy.js';
import type { TaskChange } from '../tasks/change.js';
import type { GrantState } from '../tasks/state.js';
import { findGrant } from './grants.js';

interface Row {
  digest: string;
  session: string;
  epoch: number;
  phase: string;
  policy: string;
  grant_name: string;
  audience: string;
  secret_version: string;
  issued_at: number;
  expires_at: number;
  state: 'ACTIVE' | 'RESERVED' | 'CONSUMED' | 'REVOKED';
}

const HANDLE_SHAPE = /^[\w-]{43}$/;

export const handleRecord = ({ digest, grant, audience, expiresAt }: Handle): HandleRecord => ({
  digest,
  grant,
  audience,
  expiresAt,
});

export async function mintHandle(
  change: TaskChange,
  grant: GrantState,
  policy: Policy,
  phase: Phase,
  random = randomCapability,
): Promise<Handle> {
  const { task, now } = change;
  const { name, audience, secret } = grant.record;
  const expiresAt = Math.min(now + phase.handleLifetime, grant.record.expiresAt);
  for (let attempt = 0; attempt < policy.limits.handleAllocationAttempts; attempt++) {
    const handle = random();
    const digest = keyedDigest(change.keys.active('pepper').material, handle);
    const inserted = await change.sql.query(
      `INSERT INTO handles (digest, session, epoch, phase, policy, grant_name, audience, secret, secret_version,
         issued_at, expires_at, state)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'ACTIVE') ON CONFLICT DO NOTHING RETURNING epoch`,
      digest,
      task.session,
      task.epoch,
      task.phase,
      task.policy,
      name,
      audience,
      secret,
      grant.version,
      now,
      expiresAt,
    );
    if (inserted.length > 0) return { handle, digest, grant: name, audience, expiresAt };
  }
  return fail('INTERNAL', 'no unused handle could be drawn');
}

async function lookUp({ keys, sql }: TaskChange, handle: string): Promise<Row | undefined> {
  if (!HANDLE_SHAPE.test(handle)) return undefined;
  for (const pepper of keys.accepted('pepper')) {
    const [row] = await sql.query<Row>(
      `SELECT digest, session, epoch, phase, policy, grant_name, audience, secret_version, issued_at, expires_at, state
       FROM handles WHERE digest = ?`,
      keyedDigest(pepper.material, handle),
    );
    if (row) return row;
  }
  return undefined;
}

function isBoundTo(row: Row, { task }: TaskChange, grant: GrantState): boolean {
  const { name, audience } = grant.record;
  const inEpoch = row.session === task.session && row.epoch === task.epoch;
  const underPolicy = row.phase === task.phase && row.policy === task.policy;
  const ofGrant = row.grant_name === name && row.audience === audience && row.secret_version === grant.version;
  return inEpoch && underPolicy && ofGrant;
}

/** The handle again, if it is live under this grant with half its life still to come. */
export async function stillFresh(change: TaskChange, grant: GrantState, handle: string): Promise<Handle | undefined> {
  const row = await lookUp(change, handle);
  if (row?.state !== 'ACTIVE' || !isBoundTo(row, change, grant)) return undefined;
  const lastsAsLongAsAny = row.expires_at === grant.record.expiresAt;
  if (!lastsAsLongAsAny && change.now >= (row.issued_at + row.expires_at) / 2) return undefined;
  return { handle, digest: row.digest, grant: row.grant_name, audience: row.audience, expiresAt: row.expires_at };
}

/** Finds the grant behind a handle that can be spent now (H13). The grant's own state is left unchecked. */
export async function checkHandle(change: TaskChange, handle: string): Promise<{ digest: string; grant: GrantState }> {
  const row = (await lookUp(change, handle)) ?? fail('HANDLE_UNKNOWN', 'the broker never issued this handle');
  if (row.session !== change.task.session) fail('HANDLE_MISBOUND', 'the handle belongs to another task');
  if (row.state === 'REVOKED') fail('HANDLE_REVOKED', 'the handle was revoked, or its phase has ended');
  if (row.state !== 'ACTIVE') fail('HANDLE_REPLAYED', 'the handle has been used');
  const grant = findGrant(change.task, row.grant_name);
  if (!grant || !isBoundTo(row, change, grant)) {
    fail('HANDLE_MISBOUND', 'the handle belongs to another epoch, policy or version of its secret');
  }
  if (change.now >= row.expires_at) fail('HANDLE_EXPIRED', 'the handle has expired; mint or export for a new one');
  return { digest: row.digest, grant };
}

export function reserveHandle({ sql }: TaskChange, digest: string, reservation: string, operationDigest: string): void {
  const update = "UPDATE handles SET state = 'RESERVED', reservation = ?, operation_digest = ? WHERE digest = ?";
  sql.write(update, reservation, operationDigest, digest);
}

/** Ends a reservation: CONSUMED if the tool may have been called; otherwise ACTIVE again or, if too late, REVOKED. */
export async function endReservation(
  change: TaskChange,
  digest: string,
  state: 'CONSUMED' | 'ACTIVE' | 'REVOKED',
  end: { reservation: string; operationDigest: string; receiptDigest: string },
): Promise<void> {
  const updated = await change.sql.query(
    `UPDATE handles SET state = ?, consumed_at = ?, receipt_digest = ?
     WHERE digest = ? AND state = 'RESERVED' AND reservation = ? AND operation_digest = ? RETURNING epoch`,
    state,
    state === 'CONSUMED' ? change.now : null,
    end.receiptDigest,
    digest,
    end.reservation,
    end.operationDigest,
  );
  if (updated.length !== 1) fail('INTERNAL', 'a reserved handle has lost its reservation');
}

/** Revokes the task's unspent handles, or those of one grant, and returns how many there were. */
export async function revokeHandles({ sql, task }: TaskChange, grant = ''): Promise<number> {
  const update = `UPDATE handles SET state = 'REVOKED'
    WHERE session = ? AND state = 'ACTIVE' AND ? IN ('', grant_name) RETURNING epoch`;
  return (await sql.query(update, task.session, grant)).length;
}

export async function countLiveHandles({ sql, task, now }: TaskChange): Promise<number> {
  const select = "SELECT count(*) AS live FROM handles WHERE session = ? AND state = 'ACTIVE' AND expires_at > ?";
  return (await sql.query<{ live: number }>(select, task.session, now))[0]?.live ?? 0;
}
