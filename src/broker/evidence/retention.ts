// Takes old evidence out of the database. An archive is the beginning of a tenant's export, so the two verify as one.
import type { Database } from '../../database/database.js';
import { checkpointPages } from '../../evidence/export.js';
import type { TaskState } from '../tasks/state.js';
import { positionOf } from './checkpoints.js';
import { readPage } from './pages.js';

const TASKS_AT_ONCE = 100;
const ROWS_AT_ONCE = 1000;

const LAST_BEFORE = `SELECT number, restored_at FROM checkpoints WHERE tenant = ? AND made_at <= ? ORDER BY number DESC LIMIT 1`;
const MARK = `INSERT INTO archived (tenant, checkpoint) VALUES (?, ?)
  ON CONFLICT (tenant) DO UPDATE SET checkpoint = excluded.checkpoint WHERE archived.checkpoint < excluded.checkpoint`;
const FINISHED = `SELECT t.session, t.state FROM tasks t JOIN coverage c USING (session)
  WHERE t.tenant = ? AND t.closed_at <= ? AND t.due_at IS NULL AND t.chore_at IS NULL AND c.checkpoint <= ?
    AND NOT EXISTS (SELECT 1 FROM evidence e WHERE e.session = t.session AND e.seq > c.seq)
  LIMIT ${TASKS_AT_ONCE}`;
const ORPHANS = `SELECT session FROM coverage c
  WHERE session > ? AND NOT EXISTS (SELECT 1 FROM tasks t WHERE t.session = c.session) ORDER BY session LIMIT ${TASKS_AT_ONCE}`;
const ROWS_OF_SESSION = Object.entries({
  evidence: 'seq',
  handles: 'digest',
  calls: 'call_digest',
  consumed_tokens: 'digest',
}).map(
  ([table, key]) => `DELETE FROM ${table} WHERE (session, ${key}) IN (
    SELECT session, ${key} FROM ${table} WHERE session = ? LIMIT ${ROWS_AT_ONCE}) RETURNING 1 AS gone`,
);
// The last archived checkpoint stays, because the next one names it.
const OLD_CHECKPOINTS = `DELETE FROM checkpoints WHERE tenant = ? AND number IN (
  SELECT number FROM checkpoints WHERE tenant = ? AND number < ? LIMIT ${ROWS_AT_ONCE}) RETURNING number`;

/** What a tenant has that is old enough and not archived yet. */
export interface Backlog {
  readonly first: number;
  readonly last: number;
  /** Tells apart checkpoints that have the same numbers on two sides of a restore. */
  readonly restoredAt: number;
  pages(): AsyncIterable<{ lines: string[] }>;
}

export async function tenantsWithEvidence(database: Database): Promise<string[]> {
  return (await database.query<{ tenant: string }>('SELECT DISTINCT tenant FROM checkpoints')).map((row) => row.tenant);
}

export async function backlogOf(database: Database, tenant: string, before: number): Promise<Backlog | undefined> {
  const { archived } = await positionOf(database, tenant);
  const [last] = await database.query<{ number: number; restored_at: number }>(LAST_BEFORE, tenant, before);
  if (!last || last.number <= archived) return undefined;
  const request = { tenant, after: undefined, through: last.number };
  return {
    first: archived + 1,
    last: last.number,
    restoredAt: last.restored_at,
    pages: () => checkpointPages({ exportEvidence: (page) => readPage(database, page) }, request),
  };
}

/** Call it only once the archive is durable and verified. */
export const markArchived = (database: Database, tenant: string, checkpoint: number): Promise<void> =>
  database.transaction(async (sql) => sql.write(MARK, tenant, checkpoint));

/** Removes the archived checkpoints, and the tasks that are over and whose every event is archived. Returns how many. */
export async function removeArchived(database: Database, tenant: string, closedBefore: number): Promise<number> {
  const { archived } = await positionOf(database, tenant);
  while ((await database.query(OLD_CHECKPOINTS, tenant, tenant, archived)).length === ROWS_AT_ONCE);
  for (let removed = 0; ;) {
    const finished = await database.query<{ session: string; state: string }>(FINISHED, tenant, closedBefore, archived);
    if (finished.length === 0) return removed;
    await database.transaction(async (sql) => {
      // A task that has recorded an event since it was read has another state, and stays.
      const remove = 'DELETE FROM tasks WHERE session = ? AND state = ? RETURNING session';
      for (const { session, state } of finished) removed += (await sql.query(remove, session, state)).length;
    });
  }
}

/** Removes the rows of removed tasks. Without its task no handle or token can be used, and a session is never made again. */
export async function removeOrphans(database: Database): Promise<void> {
  for (let after: string | undefined = ''; after !== undefined;) {
    const orphans: { session: string }[] = await database.query(ORPHANS, after);
    await Promise.all(
      orphans.map(async ({ session }) => {
        for (const remove of ROWS_OF_SESSION) while ((await database.query(remove, session)).length === ROWS_AT_ONCE);
        await database.query('DELETE FROM coverage WHERE session = ?', session);
      }),
    );
    after = orphans.at(-1)?.session;
  }
}

/**
 * Removes the bundles that no task names, and returns their number. A task can come to name only a bundle that is the
 * newest at that moment, so the two newest stay, for a request that is under way as a new one is published.
 */
export async function removeUnusedPolicies(database: Database): Promise<number> {
  const all = await database.query<{ digest: string }>('SELECT digest FROM policies ORDER BY version DESC');
  const unused = new Set(all.slice(2).map(({ digest }) => digest));
  const select = `SELECT session, state FROM tasks WHERE session > ? ORDER BY session LIMIT ${ROWS_AT_ONCE}`;
  for (let after: string | undefined = ''; after !== undefined && unused.size > 0;) {
    const rows: { session: string; state: string }[] = await database.query(select, after);
    for (const { state } of rows) {
      const { policy, pending } = JSON.parse(state) as TaskState;
      for (const digest of [policy, pending?.policy ?? policy]) unused.delete(digest);
    }
    after = rows.at(-1)?.session;
  }
  for (const digest of unused) await database.query('DELETE FROM policies WHERE digest = ?', digest);
  return unused.size;
}
