import type { ConnectionOptions } from 'node:tls';
import pg from 'pg';
import { fail } from '../core/errors.js';
import type { Stoppable } from '../core/periodic.js';
import type { Database, SqlValue, Transaction } from './database.js';
import { MAX_WAITING, refuseOverload, storeFault } from './faults.js';
import { usesTls, type PostgresConfig } from './postgres-config.js';
import { PostgresTransaction, statement } from './postgres-transaction.js';
import { followCredentials, parseServerUrl } from './server-access.js';

const types = new pg.TypeOverrides();
types.setTypeParser(pg.types.builtins.INT8, Number);
types.setTypeParser(pg.types.builtins.NUMERIC, Number);
types.setTypeParser(pg.types.builtins.BOOL, (text) => Number(text === 't'));

// Commits are durable whatever the server's default. Sessions are read-only, so that statements sent along with a BEGIN
// cannot commit one by one should it fail.
const PREPARE_SESSION = `SELECT set_config('search_path', $1, false),
  set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
  set_config('default_transaction_read_only', 'on', false)`;

const onlyReads = (sql: string): boolean => /^\s*SELECT\b/.test(sql) && !sql.includes('FOR UPDATE');

class PostgresDatabase implements Database {
  #closing: Promise<unknown> | undefined;

  constructor(
    private readonly pool: pg.Pool,
    private readonly credentials: Stoppable,
  ) {}

  async query<Row>(sql: string, ...parameters: SqlValue[]): Promise<Row[]> {
    if (!onlyReads(sql)) return this.transaction((transaction) => transaction.query(sql, ...parameters));
    return (await this.#usePool(() => this.pool.query(statement(sql, parameters)))).rows as Row[];
  }

  async transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    const transaction = new PostgresTransaction(await this.#usePool(() => this.pool.connect()));
    try {
      const result = await work(transaction);
      await transaction.commit();
      return result;
    } catch (error) {
      transaction.abandon();
      throw error;
    }
  }

  async close(): Promise<void> {
    await (this.#closing ??= Promise.all([this.pool.end(), this.credentials.stop()]));
  }

  async #usePool<Result>(use: () => Promise<Result>): Promise<Result> {
    if (this.pool.waitingCount >= MAX_WAITING) refuseOverload();
    try {
      return await use();
    } catch (error) {
      throw storeFault('PostgreSQL', error);
    }
  }
}

/** A pool whose statements run in one PostgreSQL schema, each for at most `statementMs` (0 for no limit). */
export async function connectPostgres(
  config: PostgresConfig,
  namespace: string,
  statementMs: number,
): Promise<Database> {
  const url = parseServerUrl(config.url) ?? fail('INTERNAL', 'the PostgreSQL URL was not validated');
  // Without `host`, the driver checks the certificate of a server given by IP address against the name localhost.
  const tls: ConnectionOptions = { host: url.host, rejectUnauthorized: true };
  let password = '';
  const credentials = await followCredentials(config, (current) => {
    password = current.password ?? url.password ?? '';
    tls.secureContext = current.secureContext;
  });
  const pool = new pg.Pool({
    host: url.host,
    port: url.port ?? 5432,
    user: url.user,
    password: () => password,
    database: url.path,
    ssl: usesTls(config, url) && tls,
    application_name: namespace,
    types,
    pipeline: true,
    max: config.poolSize,
    idleTimeoutMillis: 300_000,
    keepAlive: true,
    keepAliveInitialDelayMillis: 30_000,
    connectionTimeoutMillis: config.timeoutMs,
    statement_timeout: statementMs,
    // A server that has vanished cannot time out, and a replica that has must not keep its locks.
    query_timeout: 2 * statementMs,
    idle_in_transaction_session_timeout: 2 * config.timeoutMs,
    // oxlint-disable-next-line typescript/no-misused-promises -- the pool awaits this hook, though its type says void
    onConnect: async (client) => {
      // A broken connection also fails its statements, which is where the fault is reported.
      client.on('error', () => {});
      await client.query(PREPARE_SESSION, [namespace]);
    },
  });
  pool.on('error', () => {});
  return new PostgresDatabase(pool, credentials);
}
