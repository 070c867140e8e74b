import { repeat, type Stoppable } from '../../core/periodic.js';
import { readClock } from '../../database/clock.js';
import type { Database, Reader, Schema, Transaction } from '../../database/database.js';
import type { SqliteOptions } from '../../database/sqlite-connection.js';
import { openSqlite } from '../../database/sqlite.js';
import { isCount, parseBox, parseState } from './shape.js';
import type { Append, ContextStore, StoredContext, StoredState, Swap, SwapRejection } from './store.js';

// Only `contexts` holds a context's expiry, so renewing it touches no item. A bar has its own, and may outlive it.
export const CONTEXT_SCHEMA: Schema = {
  name: 'context',
  migrations: [
    [
      'CREATE TABLE store (id TEXT NOT NULL)',
      'INSERT INTO store (id) VALUES (lower(hex(randomblob(16))))',
      `CREATE TABLE contexts (scope TEXT PRIMARY KEY, expires_at BIGINT NOT NULL, sequence BIGINT NOT NULL,
        token TEXT NOT NULL, revision BIGINT NOT NULL, digest TEXT NOT NULL, header TEXT NOT NULL, outbox TEXT NOT NULL)`,
      'CREATE INDEX contexts_by_expiry ON contexts (expires_at)',
      'CREATE TABLE items (scope TEXT NOT NULL, id BIGINT NOT NULL, box BYTEA NOT NULL, PRIMARY KEY (scope, id))',
      `CREATE TABLE bars (scope TEXT PRIMARY KEY, expires_at BIGINT NOT NULL, sequence BIGINT NOT NULL,
        token TEXT NOT NULL) WITHOUT ROWID`,
    ],
  ],
};

const SWEEP_MS = 10_000;

const SELECT_STATE =
  'SELECT revision, digest, header, outbox FROM contexts WHERE scope = ? AND expires_at > authority_ms()';
const DELETE_ITEMS = 'DELETE FROM items WHERE scope = ?';

/** A transition, as the last one made or the highest one barred. */
interface Mark {
  readonly sequence: number;
  readonly token: string;
}
const NO_MARK: Mark = { sequence: 0, token: '' };

async function readCurrent(reader: Reader, scope: string): Promise<Mark & { digest?: string }> {
  const [row] = await reader.query<Mark & { digest: string }>(
    'SELECT digest, sequence, token FROM contexts WHERE scope = ? AND expires_at > authority_ms()',
    scope,
  );
  return row ? { ...row, sequence: isCount(row.sequence) ? row.sequence : 0 } : NO_MARK;
}

async function readBar(reader: Reader, scope: string): Promise<Mark> {
  const [row] = await reader.query<Mark>(
    'SELECT sequence, token FROM bars WHERE scope = ? AND expires_at > authority_ms()',
    scope,
  );
  return row && isCount(row.sequence) ? row : NO_MARK;
}

/** A bar lasts at least as long as the context does. */
function prolongBar(transaction: Transaction, scope: string): void {
  transaction.write(
    `UPDATE bars SET expires_at = contexts.expires_at FROM contexts WHERE bars.scope = ? AND contexts.scope = bars.scope
      AND bars.expires_at > authority_ms() AND bars.expires_at < contexts.expires_at`,
    scope,
  );
}

function commit(transaction: Transaction, scope: string, write: Append | Swap, last: Mark): 'COMMITTED' {
  const { revision, digest, header, outbox } = write.state;
  transaction.write(
    `INSERT INTO contexts VALUES (?, authority_ms() + ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (scope) DO UPDATE SET
      expires_at = excluded.expires_at, sequence = excluded.sequence, token = excluded.token,
      revision = excluded.revision, digest = excluded.digest, header = excluded.header, outbox = excluded.outbox`,
    scope,
    write.lifetimeMs,
    last.sequence,
    last.token,
    revision,
    digest,
    header,
    outbox,
  );
  for (const { id, box } of write.boxes) transaction.write('REPLACE INTO items VALUES (?, ?, ?)', scope, id, box);
  prolongBar(transaction, scope);
  return 'COMMITTED';
}

export class SqliteStore implements ContextStore {
  readonly #sweeper: Stoppable;

  constructor(
    readonly id: string,
    private readonly database: Database,
  ) {
    // What a failed sweep leaves is absent to every reader, and the next one takes it.
    this.#sweeper = repeat(
      SWEEP_MS,
      () => this.sweep(),
      () => {},
    );
  }

  async peek(scope: string): Promise<StoredState | undefined> {
    const [row] = await this.database.query<StoredState>(SELECT_STATE, scope);
    return row && parseState(row);
  }

  async read(scope: string, fromId = 0): Promise<StoredContext | undefined> {
    // One statement sees one snapshot, and takes no write lock. The state's row has no id, so it sorts first.
    const [state, ...rows] = await this.database.query<StoredState & { id: unknown; box: unknown }>(
      `SELECT NULL AS id, NULL AS box, * FROM (${SELECT_STATE}) UNION ALL
        SELECT id, box, NULL, NULL, NULL, NULL FROM items WHERE scope = ? AND id >= ? ORDER BY id`,
      scope,
      scope,
      fromId,
    );
    if (state?.id !== null) return undefined;
    return { ...parseState(state), boxes: rows.map(({ id, box }) => parseBox(id, box)) };
  }

  append(scope: string, append: Append): Promise<'COMMITTED' | 'REVISION_CONFLICT'> {
    return this.database.transaction(async (transaction) => {
      const current = await readCurrent(transaction, scope);
      if (current.digest === append.state.digest) return 'COMMITTED';
      if (current.digest !== append.expected) return 'REVISION_CONFLICT';
      if (current.digest === undefined) transaction.write(DELETE_ITEMS, scope);
      for (const id of append.emptied) transaction.write('DELETE FROM items WHERE scope = ? AND id = ?', scope, id);
      return commit(transaction, scope, append, current);
    });
  }

  swap(scope: string, swap: Swap): Promise<'COMMITTED' | SwapRejection> {
    const { expected, sequence, tokenDigest: token } = swap;
    return this.database.transaction(async (transaction) => {
      const current = await readCurrent(transaction, scope);
      const bar = await readBar(transaction, scope);
      if (current.digest === swap.state.digest && current.token === token) return 'COMMITTED';
      if (token === current.token || token === bar.token) return 'TOKEN_REPLAY';
      if (sequence <= Math.max(current.sequence, bar.sequence)) return 'SEQUENCE_STALE';
      if (expected !== 'anything' && expected.sequence !== current.sequence) return 'SEQUENCE_STALE';
      if (expected !== 'anything' && expected.digest !== current.digest) return 'REVISION_CONFLICT';
      const [inTime] = await transaction.query('SELECT 1 WHERE authority_ms() < ?', swap.leaseExpiresAt);
      if (!inTime) return 'LEASE_EXPIRED';
      transaction.write(DELETE_ITEMS, scope);
      return commit(transaction, scope, swap, { sequence, token });
    });
  }

  settle(
    scope: string,
    token: { sequence: number; digest: string },
    lifetimeMs: number,
  ): Promise<'COMMITTED' | 'BARRED'> {
    return this.database.transaction(async (transaction) => {
      if ((await readCurrent(transaction, scope)).token === token.digest) return 'COMMITTED';
      transaction.write(
        `INSERT INTO bars VALUES (?, authority_ms() + ?, ?, ?) ON CONFLICT (scope) DO UPDATE SET
          expires_at = max(expires_at, excluded.expires_at), sequence = excluded.sequence, token = excluded.token`,
        scope,
        lifetimeMs,
        Math.max(token.sequence, (await readBar(transaction, scope)).sequence),
        token.digest,
      );
      prolongBar(transaction, scope);
      return 'BARRED';
    });
  }

  remove(scope: string): Promise<number> {
    return this.database.transaction(async (transaction) => {
      let residue = 0;
      for (const table of ['contexts', 'items', 'bars']) {
        transaction.write(`DELETE FROM ${table} WHERE scope = ?`, scope);
        residue += (await transaction.query(`SELECT 1 FROM ${table} WHERE scope = ?`, scope)).length;
      }
      return residue;
    });
  }

  now(): Promise<number> {
    return readClock(this.database);
  }

  /** Deletes what has expired, one context to a transaction so that other calls get their turn. */
  async sweep(): Promise<void> {
    const sweepOne = async (transaction: Transaction) => {
      const [expired] = await transaction.query<{ scope: string }>(
        `DELETE FROM contexts WHERE scope = (SELECT scope FROM contexts WHERE expires_at <= (SELECT authority_ms()) LIMIT 1)
          RETURNING scope`,
      );
      if (expired) transaction.write(DELETE_ITEMS, expired.scope);
      else transaction.write('DELETE FROM bars WHERE expires_at <= authority_ms()');
      return expired;
    };
    while (await this.database.transaction(sweepOne));
  }

  async close(): Promise<void> {
    await Promise.all([this.database.close(), this.#sweeper.stop()]);
  }
}

/** The store for one pod. Its id is made with the file, so a lost volume shows as another store. */
export async function openSqliteStore(path: string, options?: SqliteOptions): Promise<SqliteStore> {
  const database = await openSqlite(path, CONTEXT_SCHEMA, options);
  const [store] = await database.query<{ id: string }>('SELECT id FROM store');
  return new SqliteStore(`sqlite:${store?.id}`, database);
}
