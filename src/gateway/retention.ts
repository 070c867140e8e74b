import { readClock } from '../database/clock.js';
import type { Database } from '../database/database.js';

/** How long after a call's deadline a retry can still fetch its reply. The receipt stays until it is purged. */
export const RESULT_LIFETIME_MS = 60 * 60_000;
const BATCH = 1000;

const ADVANCE = 'UPDATE gateway_horizon SET horizon = ? WHERE horizon < ?';
const PURGE = `DELETE FROM gateway_journal WHERE reservation IN (
  SELECT reservation FROM gateway_journal
  WHERE reserved_at < ? AND (receipt IS NOT NULL OR deadline <= ?) LIMIT ${BATCH}
) RETURNING reservation`;
const BLANK = `UPDATE gateway_journal SET result = NULL WHERE reservation IN (
  SELECT reservation FROM gateway_journal WHERE result IS NOT NULL AND deadline < ? LIMIT ${BATCH}
) RETURNING reservation`;

/** Short transactions, so that calls never wait behind a long one. */
async function inBatches(database: Database, sql: string, ...parameters: number[]): Promise<number> {
  for (let total = 0; ;) {
    const { length } = await database.transaction((transaction) => transaction.query(sql, ...parameters));
    total += length;
    if (length < BATCH) return total;
  }
}

const advanceHorizon = (database: Database, to: number): Promise<void> =>
  database.transaction(async (transaction) => transaction.write(ADVANCE, to, to));

/** Deletes the rows of old reservations and returns their number. The horizon moves first, so none can run again. */
export async function purgeJournal(database: Database, olderThanMs: number): Promise<number> {
  const now = await readClock(database);
  await advanceHorizon(database, now - olderThanMs);
  return inBatches(database, PURGE, now - olderThanMs, now);
}

/** To be run on a restored backup before any gateway uses it: what the backup lacks may have been executed. */
export async function markJournalRestored(database: Database): Promise<void> {
  await advanceHorizon(database, (await readClock(database)) + 1);
}

export async function blankOldResults(database: Database): Promise<void> {
  await inBatches(database, BLANK, (await readClock(database)) - RESULT_LIFETIME_MS);
}
