import { fail, PhaselockError } from '../core/errors.js';
import { afterSending, endOfEvent } from '../core/meanwhile.js';
import type { SqlValue, Transaction } from './database.js';
import { MAX_WAITING, refuseOverload } from './faults.js';
import type { SqliteConnection } from './sqlite-connection.js';

/** A group takes no more members after this long, so that the next hop can start on its results meanwhile. */
const GROUP_MS = 1;
/** Work that awaits anything but its own queries is given up after this long, since it holds everyone else up. */
const STALL_MS = 5000;

/** A process runs one group at a time: two of its connections to one file would block each other on the lock. */
let lastGroup = Promise.resolve();

interface Waiting {
  /** Runs the work, and returns the function that hands its result to the caller. */
  run(transaction: Transaction): Promise<() => void>;
  reject(error: unknown): void;
}

/** One member of a group. As on PostgreSQL, its first failed statement dooms it even if the work catches the error. */
class Member implements Transaction {
  #ended = false;
  #fault: unknown;

  constructor(private readonly connection: SqliteConnection) {}

  async query<Row>(sql: string, ...parameters: SqlValue[]): Promise<Row[]> {
    const rows = this.#run<Row>(sql, parameters);
    this.check();
    return rows;
  }

  write(sql: string, ...parameters: SqlValue[]): void {
    this.#run(sql, parameters);
  }

  check(): void {
    if (this.#fault) throw this.#fault;
  }

  end(): void {
    this.#ended = true;
  }

  #run<Row>(sql: string, parameters: SqlValue[]): Row[] {
    if (this.#ended) fail('INTERNAL', 'a transaction was used after its end');
    try {
      // Some faults make SQLite roll back, after which a further statement would commit by itself.
      if (!this.#fault) return this.connection.run(sql, parameters);
    } catch (error) {
      this.#fault = error;
    }
    return [];
  }
}

/**
 * Runs the transactions that arrive together one after another, each under a savepoint, and commits
 * them together. Nobody hears a result before that commit, not even a refusal, which may rest on an earlier member's write.
 */
export class GroupCommit {
  readonly #waiting: Waiting[] = [];
  #draining: Promise<void> | undefined;
  /** Fails the member that is at work, if one is. */
  #giveUp: ((error: Error) => void) | undefined;
  readonly #watchdog = setTimeout(
    () => this.#giveUp?.(new PhaselockError('STORE_UNAVAILABLE', 'a transaction stalled')),
    STALL_MS,
  ).unref();

  constructor(private readonly connection: SqliteConnection) {}

  submit<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#waiting.length >= MAX_WAITING) refuseOverload();
      const run = async (transaction: Transaction) => {
        const result = await work(transaction);
        return () => resolve(result);
      };
      this.#waiting.push({ run, reject });
      this.#draining ??= this.#drain();
    });
  }

  /** Resolves once everything submitted has its answer. */
  async drained(): Promise<void> {
    await this.#draining;
  }

  async #drain(): Promise<void> {
    await endOfEvent();
    do {
      const commit = () => this.#commitGroup();
      await (lastGroup = lastGroup.then(commit, commit));
      // Results go out, and whatever has arrived meanwhile joins the next group.
      await afterSending();
    } while (this.#waiting.length > 0);
    this.#draining = undefined;
  }

  async #commitGroup(): Promise<void> {
    const answers: (() => void)[] = [];
    const closesAt = performance.now() + GROUP_MS;
    const group: Waiting[] = [];
    try {
      this.connection.run('BEGIN IMMEDIATE');
      for (let next; (next = this.#waiting.shift());) {
        group.push(next);
        answers.push(await this.#attempt(next, group.length === 1));
        if (performance.now() >= closesAt) break;
      }
      this.connection.run('COMMIT');
      for (const answer of answers) answer();
    } catch (error) {
      for (const member of group.length > 0 ? group : this.#waiting.splice(0)) member.reject(error);
      if (this.connection.inTransaction) this.connection.run('ROLLBACK');
    }
  }

  /** Throws only if the whole group is lost. The first member needs no savepoint, which would copy each page it changes. */
  async #attempt(waiting: Waiting, isFirst: boolean): Promise<() => void> {
    const member = new Member(this.connection);
    let answer: () => void;
    if (!isFirst) this.connection.run('SAVEPOINT member');
    try {
      answer = await new Promise((resolve, reject) => {
        this.#giveUp = reject;
        this.#watchdog.refresh();
        waiting.run(member).then(resolve, reject);
      });
      member.check();
    } catch (error) {
      if (!this.connection.inTransaction) member.check();
      for (const sql of isFirst ? ['ROLLBACK', 'BEGIN IMMEDIATE'] : ['ROLLBACK TO member']) this.connection.run(sql);
      answer = () => waiting.reject(error);
    } finally {
      this.#giveUp = undefined;
      member.end();
    }
    if (!isFirst) this.connection.run('RELEASE member');
    return answer;
  }
}
