export type SqlValue = string | number | Buffer | null;

/**
 * Statements are constant strings in the SQL that SQLite and PostgreSQL share, with `?` for parameters. Engines prepare
 * each once. Two additions work on both: `FOR UPDATE`, and `authority_ms()`, the database's clock in Unix milliseconds,
 * read afresh at each call. Integers come back as numbers, and truth values as 0 or 1. Text that an engine could not
 * store as it is (NUL, a lone surrogate) is refused as INVALID_REQUEST.
 */
export interface Reader {
  query<Row>(sql: string, ...parameters: SqlValue[]): Promise<Row[]>;
}

/** Queries that are made together run in that order, and share a round trip. */
export interface Transaction extends Reader {
  /**
   * Queues a statement whose result is not needed, so that an engine can send several in one round trip. Later queries
   * see its effect. If it fails, the transaction does.
   */
  write(sql: string, ...parameters: SqlValue[]): void;
}

/** Driver faults are thrown as STORE_UNAVAILABLE, and a full queue as OVERLOADED. `query` sees committed data only. */
export interface Database extends Reader {
  /**
   * Runs `work` atomically and resolves once the commit is durable; if `work` throws, nothing of it remains. An engine
   * may group transactions into one commit, so `work` awaits nothing but its own queries. Isolation is at least READ
   * COMMITTED: lock a row with `FOR UPDATE` before deciding on it. After STORE_UNAVAILABLE it may have committed.
   */
  transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result>;
  /** Says that a secret has been deleted. An engine that can drop its earlier copies of rows does so soon. */
  eraseHistory?(): void;
  close(): Promise<void>;
}

/** One statement for both engines or, where their SQL differs, one for each engine that needs it. */
export type MigrationStep = string | { readonly sqlite?: string; readonly postgres?: string };

/**
 * One part's tables. `migrations[n]` takes them from version n to n + 1, and is never edited once released. Columns are
 * TEXT, which compares bytewise, BIGINT or BYTEA. A table of short rows may end in `WITHOUT ROWID`.
 */
export interface Schema {
  readonly name: string;
  readonly migrations: readonly (readonly MigrationStep[])[];
  /** By PostgreSQL role, what it may do with the current tables, as `PRIVILEGES ON TABLES`. */
  readonly grants?: Readonly<Record<string, readonly string[]>>;
}
