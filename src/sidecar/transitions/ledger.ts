import type { Database, Schema, SqlValue } from '../../database/database.js';
import type { Verdict } from '../../gen/phaselock/v1/common.js';
import type { TransitionAttempt } from '../../gen/phaselock/v1/sidecar.js';

export const LEDGER_SCHEMA: Schema = {
  name: 'ledger',
  migrations: [
    [
      `CREATE TABLE attempts (
        id TEXT PRIMARY KEY,
        session TEXT NOT NULL,
        request TEXT NOT NULL,
        token_digest TEXT NOT NULL,
        sequence BIGINT NOT NULL,
        from_phase TEXT NOT NULL,
        to_phase TEXT NOT NULL,
        started_at BIGINT NOT NULL,
        stages TEXT NOT NULL,
        verdict TEXT
      )`,
      'CREATE INDEX attempts_by_session ON attempts (session, id)',
      'CREATE INDEX attempts_open ON attempts (id) WHERE verdict IS NULL',
    ],
  ],
};

/** The ledger is for recovery and for people; the proof is at the broker. So it keeps only the latest attempts. */
const KEPT_ATTEMPTS = 20_000;
/** As many as can be listed. One task's flood of bad tokens then displaces only its own attempts. */
const KEPT_PER_SESSION = 1000;
const STAGE_DELAY_MS = 50;

export interface Attempt {
  /** Sorts by time. */
  readonly id: string;
  readonly session: string;
  readonly request: string;
  readonly tokenDigest: string;
  readonly sequence: number;
  readonly fromPhase: string;
  readonly toPhase: string;
}

const COLUMNS = `id, session, request, token_digest AS "tokenDigest", sequence, from_phase AS "fromPhase",
  to_phase AS "toPhase", started_at AS "startedAt", stages, verdict`;

const TRIM_SESSION = `DELETE FROM attempts WHERE verdict IS NOT NULL AND id IN (
  SELECT id FROM attempts WHERE session = (SELECT session FROM attempts WHERE id = ?) ORDER BY id DESC LIMIT -1 OFFSET ?
)`;

type Row = Attempt & { startedAt: number; stages: string; verdict: string | null };

/** This sidecar's record of each attempt at a transition. An attempt is in it before its token is consumed. */
export class Ledger {
  /** Recovery needs only the attempt itself, so its stages wait here: for a moment, or until a verdict or a read. */
  readonly #unwritten: [sql: string, ...parameters: SqlValue[]][] = [];
  #written: Promise<unknown> = Promise.resolve();

  constructor(private readonly database: Database) {}

  start({ id, session, request, tokenDigest, sequence, fromPhase, toPhase }: Attempt): Promise<void> {
    return this.#write(
      `INSERT INTO attempts (id, session, request, token_digest, sequence, from_phase, to_phase, started_at, stages)
       VALUES (?, ?, ?, ?, ?, ?, ?, authority_ms(), 'started')`,
      id,
      session,
      request,
      tokenDigest,
      sequence,
      fromPhase,
      toPhase,
    );
  }

  reach(id: string, stage: string): void {
    if (this.#unwritten.length === 0) setTimeout(() => void this.flush(), STAGE_DELAY_MS).unref();
    this.#unwritten.push(["UPDATE attempts SET stages = stages || ' ' || ? WHERE id = ?", stage, id]);
  }

  async end(id: string, verdict: Verdict): Promise<void> {
    this.#unwritten.push(['UPDATE attempts SET verdict = ? WHERE id = ?', JSON.stringify(verdict), id]);
    this.#unwritten.push([TRIM_SESSION, id, KEPT_PER_SESSION]);
    await this.#writeWaiting();
  }

  /** Never rejects: only stages can be lost here. */
  async flush(): Promise<void> {
    await this.#writeWaiting().catch(() => {});
  }

  #writeWaiting(): Promise<unknown> {
    const statements = this.#unwritten.splice(0);
    if (statements.length === 0) return this.#written;
    return (this.#written = this.database.transaction(async (transaction) => {
      for (const statement of statements) transaction.write(...statement);
    }));
  }

  async #read<Found>(sql: string, ...parameters: SqlValue[]): Promise<Found[]> {
    await this.flush();
    return this.database.query(sql, ...parameters);
  }

  /** The attempts without a verdict. */
  open(): Promise<Attempt[]> {
    return this.#read<Row>(`SELECT ${COLUMNS} FROM attempts WHERE verdict IS NULL ORDER BY id LIMIT 200`);
  }

  async countOpen(): Promise<{ count: number; oldestMs: number }> {
    const [row] = await this.#read<{ count: number; oldestMs: number | null }>(
      'SELECT count(*) AS count, authority_ms() - min(started_at) AS "oldestMs" FROM attempts WHERE verdict IS NULL',
    );
    return { count: row?.count ?? 0, oldestMs: row?.oldestMs ?? 0 };
  }

  async isOpen(id: string): Promise<boolean> {
    return (await this.#read('SELECT id FROM attempts WHERE id = ? AND verdict IS NULL', id)).length > 0;
  }

  async list(session: string, limit: number): Promise<TransitionAttempt[]> {
    const select = `SELECT ${COLUMNS} FROM attempts WHERE session = ? ORDER BY id DESC LIMIT ?`;
    return (await this.#read<Row>(select, session, limit)).map((row) => ({
      tokenDigest: row.tokenDigest,
      fromPhase: row.fromPhase,
      toPhase: row.toPhase,
      startedAt: row.startedAt,
      stages: row.stages.split(' '),
      verdict: row.verdict === null ? undefined : (JSON.parse(row.verdict) as Verdict),
    }));
  }

  prune(): Promise<void> {
    const oldest = 'SELECT id FROM attempts ORDER BY id DESC LIMIT 1 OFFSET ?';
    return this.#write(`DELETE FROM attempts WHERE verdict IS NOT NULL AND id <= (${oldest})`, KEPT_ATTEMPTS);
  }

  #write(sql: string, ...parameters: (string | number)[]): Promise<void> {
    return this.database.transaction(async (transaction) => transaction.write(sql, ...parameters));
  }
}
