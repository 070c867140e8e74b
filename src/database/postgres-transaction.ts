import type { PoolClient, QueryConfig, QueryResult } from 'pg';
import { fail } from '../core/errors.js';
import type { SqlValue, Transaction } from './database.js';
import { checkText, storeFault } from './faults.js';

const statements = new Map<string, { name: string; text: string }>();

/** Text columns get the collation that SQLite has, whatever the database's locale. */
function translate(sql: string): string {
  let parameter = 0;
  const text = sql.replace(/'[^']*'|--.*|\?/g, (match) => (match === '?' ? `$${++parameter}` : match));
  if (!/^\s*(CREATE|ALTER) TABLE\b/.test(text)) return text;
  return text
    .replace(/\bWITHOUT ROWID\b/, '')
    .replace(/'[^']*'|(\bTEXT\b)(?! COLLATE)/g, (match, type) => (type ? 'TEXT COLLATE "C"' : match));
}

/** A named statement, which the driver prepares once on each connection. */
export function statement(sql: string, values: SqlValue[] = []): QueryConfig {
  checkText(values);
  let known = statements.get(sql);
  if (!known) statements.set(sql, (known = { name: `s${statements.size}`, text: translate(sql) }));
  return { name: known.name, text: known.text, values };
}

/** Holds BEGIN and writes back until a result is needed, then sends all that has gathered in one round trip. */
export class PostgresTransaction implements Transaction {
  #queued = [statement('BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE')];
  #begun = false;
  #ended = false;
  #abandoned = false;
  #fault: unknown;
  #nextTrip: Promise<QueryResult[]> | undefined;

  constructor(private readonly client: PoolClient) {}

  async query<Row>(sql: string, ...parameters: SqlValue[]): Promise<Row[]> {
    this.write(sql, ...parameters);
    return (await this.#resultOfLast())?.rows as Row[];
  }

  write(sql: string, ...parameters: SqlValue[]): void {
    if (this.#ended) fail('INTERNAL', 'a transaction was used after its end');
    try {
      this.#queued.push(statement(sql, parameters));
    } catch (error) {
      this.#fault ??= error;
    }
  }

  async commit(): Promise<void> {
    this.write('COMMIT');
    this.#ended = true;
    // The server answers the COMMIT of a failed transaction with ROLLBACK, and no error.
    if ((await this.#resultOfLast())?.command !== 'COMMIT')
      fail('STORE_UNAVAILABLE', 'PostgreSQL rolled a transaction back');
    this.client.release();
  }

  /** Nobody need wait for this. After a fault the connection is closed instead, which rolls back too. */
  abandon(): void {
    this.#ended = this.#abandoned = true;
    if (this.#fault || !this.#begun) return this.client.release(Boolean(this.#fault) && this.#begun);
    this.client.query('ROLLBACK').then(
      () => this.client.release(),
      () => this.client.release(true),
    );
  }

  async #resultOfLast(): Promise<QueryResult | undefined> {
    const index = this.#queued.length - 1;
    return (await (this.#nextTrip ??= Promise.resolve().then(() => this.#send())))[index];
  }

  async #send(): Promise<QueryResult[]> {
    this.#nextTrip = undefined;
    if (this.#fault) throw this.#fault;
    // Its connection may be another transaction's by now.
    if (this.#abandoned) fail('INTERNAL', 'a transaction was used after its end');
    this.#begun = true;
    const { stream } = this.client.connection;
    stream.cork();
    const results = this.#queued.splice(0).map((queued) => this.client.query(queued));
    stream.uncork();
    try {
      return await Promise.all(results);
    } catch (error) {
      throw (this.#fault ??= storeFault('PostgreSQL', error));
    }
  }
}
