// Makes checkpoints. It locks no task while it works, and replicas that race are parted by the checkpoints' primary key.
import { fail } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import type { Database, Reader } from '../../database/database.js';
import { signCheckpoint, type CoveredChain } from '../../evidence/checkpoint.js';
import type { TaskState } from '../tasks/state.js';

const CHAINS_PER_CHECKPOINT = 200;
const MAX_RACES = 50;

const POSITION = `SELECT authority_ms() AS now, coalesce(c.number, 0) AS number, coalesce(c.digest, '') AS digest,
    coalesce(c.restored_at, 0) AS restored_at, coalesce(r.restored_at, 0) AS last_restore,
    coalesce((SELECT checkpoint FROM archived WHERE tenant = ?), 0) AS archived
  FROM (SELECT max(restored_at) AS restored_at FROM restores) r
  LEFT JOIN (SELECT number, digest, restored_at FROM checkpoints WHERE tenant = ? ORDER BY number DESC LIMIT 1) c ON true`;
const GROWN = `SELECT t.session, t.state, coalesce(c.seq, 0) AS covered FROM tasks t LEFT JOIN coverage c USING (session)
  WHERE t.tenant = ? AND t.unchecked = 1 AND t.session > ? ORDER BY t.session LIMIT ${CHAINS_PER_CHECKPOINT}`;
const INSERT = `INSERT INTO checkpoints (tenant, number, made_at, restored_at, digest, jws) VALUES (?, ?, ?, ?, ?, ?)
  ON CONFLICT DO NOTHING RETURNING number`;
const COVER = `INSERT INTO coverage (session, seq, checkpoint) VALUES (?, ?, ?)
  ON CONFLICT (session) DO UPDATE SET seq = excluded.seq, checkpoint = excluded.checkpoint`;
// A task that is busy, or has changed since it was read, keeps its mark for the next round.
const UNMARK = `UPDATE tasks SET unchecked = 0
  WHERE session = (SELECT session FROM tasks WHERE session = ? AND state = ? FOR UPDATE SKIP LOCKED)`;

/** A tenant's last checkpoint (number 0 if it has none), and how far its evidence is archived. */
export interface Position {
  now: number;
  number: number;
  digest: string;
  restored_at: number;
  last_restore: number;
  archived: number;
}

interface Grown {
  session: string;
  state: string;
  covered: number;
}

export async function positionOf(reader: Reader, tenant: string): Promise<Position> {
  const [position] = await reader.query<Position>(POSITION, tenant, tenant);
  return position ?? fail('INTERNAL', 'the database gave no position');
}

function newlyCovered({ session, state, covered }: Grown): CoveredChain[] {
  const { task, chain } = JSON.parse(state) as TaskState;
  return chain.seq > covered ? [{ task, session, from: covered + 1, ...chain }] : [];
}

/** Covers one batch of the chains after a session, and returns it. */
async function coverBatch(database: Database, keys: KeyRing, tenant: string, after: string): Promise<Grown[]> {
  for (let race = 0; race < MAX_RACES; race++) {
    // In this order, a checkpoint that changes the coverage in between also takes the number.
    const last = await positionOf(database, tenant);
    const grown = await database.query<Grown>(GROWN, tenant, after);
    const chains = grown.flatMap(newlyCovered);
    const { now: time, last_restore: restoredAt } = last;
    if (chains.length === 0 && restoredAt === last.restored_at) return grown;

    const number = last.number + 1;
    const { jws, digest } = signCheckpoint(
      { schema: 'phaselock.checkpoint.v1', tenant, number, prev: last.digest, time, restoredAt, chains },
      keys,
    );
    const won = await database.transaction(async (sql) => {
      if ((await sql.query(INSERT, tenant, number, time, restoredAt, digest, jws)).length === 0) return false;
      for (const { session, seq } of chains) sql.write(COVER, session, seq, number);
      return true;
    });
    if (won) return grown;
  }
  return fail('OVERLOADED', 'other requests keep making the next checkpoint first');
}

/** Resolves once checkpoints cover every event that the tenant had when it was called. */
export async function checkpointTenant(database: Database, keys: KeyRing, tenant: string): Promise<void> {
  for (let after: string | undefined = ''; after !== undefined;) {
    const batch = await coverBatch(database, keys, tenant, after);
    if (batch.length === 0) return;
    await database.transaction(async (sql) => {
      for (const { session, state } of batch) sql.write(UNMARK, session, state);
    });
    after = batch[CHAINS_PER_CHECKPOINT - 1]?.session;
  }
}

/** One tenant's failure does not keep the others from their checkpoints. */
export async function checkpointAll(database: Database, keys: KeyRing): Promise<void> {
  const failures: unknown[] = [];
  const due = await database.query<{ tenant: string }>('SELECT DISTINCT tenant FROM tasks WHERE unchecked = 1');
  for (const { tenant } of due) await checkpointTenant(database, keys, tenant).catch((error) => failures.push(error));
  if (failures.length > 0) throw failures[0];
}
