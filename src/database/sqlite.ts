import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fail } from '../core/errors.js';
import { repeat, type Stoppable } from '../core/periodic.js';
import type { Database, Schema, SqlValue, Transaction } from './database.js';
import { startFault, storeFault } from './faults.js';
import { GroupCommit } from './group-commit.js';
import { migrate } from './migrations.js';
import { SqliteConnection, type SqliteOptions } from './sqlite-connection.js';

// The log holds earlier versions of pages, so after a secret is deleted it is emptied once writes pause, and at the latest
// after LOG_AGE_MS. Otherwise it is left at its size, because a commit that grows a file takes twice as long.
const PAUSE_MS = 2000;
const LOG_AGE_MS = 30_000;

class SqliteDatabase implements Database {
  readonly #groups: GroupCommit;
  readonly #upkeep: Stoppable;
  /** Serves reads while the writer holds uncommitted rows. At other times the writer does, since its cache is warm. */
  #reader: SqliteConnection | undefined;
  /** A process that died may have left such a deletion in the log. */
  #secretDeletedAt: number | undefined = performance.now();
  #lastWriteAt = 0;
  #closed = false;

  constructor(
    private readonly writer: SqliteConnection,
    private readonly connect: () => SqliteConnection,
  ) {
    this.#groups = new GroupCommit(writer);
    // A failure is tried again at the next tick, and whatever caused it shows in the writes.
    this.#upkeep = repeat(
      PAUSE_MS / 2,
      async () => this.#emptyLogIfDue(),
      () => {},
    );
  }

  async query<Row>(sql: string, ...parameters: SqlValue[]): Promise<Row[]> {
    if (!this.writer.onlyReads(sql)) return this.transaction((transaction) => transaction.query(sql, ...parameters));
    return (this.writer.inTransaction ? (this.#reader ??= this.connect()) : this.writer).run(sql, parameters);
  }

  async transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    if (this.#closed) fail('STORE_UNAVAILABLE', 'the database is closed');
    const result = await this.#groups.submit(work);
    this.#lastWriteAt = performance.now();
    return result;
  }

  eraseHistory(): void {
    this.#secretDeletedAt ??= performance.now();
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([this.#groups.drained(), this.#upkeep.stop()]);
    this.#reader?.close();
    this.writer.close();
  }

  #emptyLogIfDue(): void {
    if (this.#secretDeletedAt === undefined || this.writer.inTransaction) return;
    const dueAt = Math.min(this.#lastWriteAt + PAUSE_MS, this.#secretDeletedAt + LOG_AGE_MS);
    if (performance.now() >= dueAt && this.writer.emptyLog()) this.#secretDeletedAt = undefined;
  }
}

/** When two processes switch a new file to WAL at once, SQLite fails one of them without waiting. */
async function connectPatiently(connect: () => SqliteConnection): Promise<SqliteConnection> {
  for (let attempt = 1; ; attempt++) {
    try {
      return connect();
    } catch (error) {
      if (attempt === 5 || (error as { code?: string }).code !== 'SQLITE_BUSY') throw storeFault('SQLite', error);
      await sleep(50 * attempt);
    }
  }
}

/** Opens the file, making it and its folder if need be, and migrates it. */
export async function openSqlite(path: string, schema: Schema, options: SqliteOptions = {}): Promise<Database> {
  const file = resolve(path);
  const connect = () => new SqliteConnection(file, options);
  let database: Database | undefined;
  try {
    database = new SqliteDatabase(await connectPatiently(connect), connect);
    await database.transaction((transaction) => migrate(transaction, schema, 'sqlite'));
    return database;
  } catch (error) {
    await database?.close();
    throw startFault(`the SQLite database ${path}`, error);
  }
}
