import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import Driver from 'better-sqlite3';
import type { SqlValue } from './database.js';
import { checkText, storeFault } from './faults.js';

const BUSY_TIMEOUT = 'busy_timeout = 5000';
const SETTINGS = [
  BUSY_TIMEOUT,
  'journal_mode = WAL',
  // The driver's default for WAL can lose the last commits when power fails.
  'synchronous = FULL',
  // Destroyed keys must not linger in free pages, in temporary files or in the tail of a log that once grew large.
  'secure_delete = ON',
  'temp_store = MEMORY',
  'journal_size_limit = 41943040',
  'cache_size = -2048',
];

export interface SqliteOptions {
  /** What `authority_ms()` reads. */
  readonly clock?: () => number;
  /**
   * How long the log grows before it is used again. A page is copied from it once for all its versions, so a long log
   * suits a busy database. A commit that grows it takes twice as long, so a short one suits a quiet database.
   */
  readonly logPages?: number;
}

/** One connection to a database file. Faults leave it as STORE_UNAVAILABLE. */
export class SqliteConnection {
  readonly #driver: Driver.Database;
  readonly #statements = new Map<string, Driver.Statement<SqlValue[]>>();

  constructor(path: string, { clock = () => Date.now(), logPages = 8000 }: SqliteOptions) {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    // The log inherits this mode. An existing file is left alone: closing it would drop this process's locks on it.
    if (!existsSync(path)) writeFileSync(path, '', { flag: 'a', mode: 0o600 });
    this.#driver = new Driver(path);
    try {
      for (const setting of [...SETTINGS, `wal_autocheckpoint = ${logPages}`]) this.#driver.pragma(setting);
      this.#driver.function('authority_ms', { deterministic: false }, () => clock());
    } catch (error) {
      this.#driver.close();
      throw error;
    }
  }

  get inTransaction(): boolean {
    return this.#driver.inTransaction;
  }

  onlyReads(sql: string): boolean {
    return this.#prepare(sql).readonly;
  }

  run<Row>(sql: string, parameters: readonly SqlValue[] = []): Row[] {
    checkText(parameters);
    const statement = this.#prepare(sql);
    try {
      if (statement.reader) return statement.all(...parameters) as Row[];
      statement.run(...parameters);
      return [];
    } catch (error) {
      throw storeFault('SQLite', error);
    }
  }

  /** Moves the log into the database and empties it. Answers false, without waiting, if another process is using it. */
  emptyLog(): boolean {
    this.#driver.pragma('busy_timeout = 0');
    try {
      return this.#driver.pragma('wal_checkpoint(TRUNCATE)', { simple: true }) === 0;
    } finally {
      this.#driver.pragma(BUSY_TIMEOUT);
    }
  }

  close(): void {
    this.#driver.close();
  }

  #prepare(sql: string): Driver.Statement<SqlValue[]> {
    let statement = this.#statements.get(sql);
    if (statement) return statement;
    try {
      // A transaction here holds the only write lock, so every row is locked already.
      statement = this.#driver.prepare<SqlValue[]>(sql.replace(/\bFOR UPDATE( OF \w+)?( SKIP LOCKED)?/g, ''));
    } catch (error) {
      throw storeFault('SQLite', error);
    }
    this.#statements.set(sql, statement);
    return statement;
  }
}
