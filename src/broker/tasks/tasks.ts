import { fail, PhaselockError, quote } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import type { Database, Reader, Transaction } from '../../database/database.js';
import type { Event } from '../../evidence/events.js';
import type { Admission } from '../admission.js';
import type { BrokerMetrics } from '../metrics.js';
import type { Policies } from '../policies.js';
import { TaskChange } from './change.js';
import { recordRefusal } from './refusals.js';
import { unknownTask, type Snapshot } from './snapshot.js';
import { choreAt, dueAt, storeOf, type TaskState } from './state.js';

/** Who asks for what of which task. Made by access.ts. */
export interface Access {
  readonly actor: string;
  /** The method, for the evidence of a refusal. */
  readonly call: string;
  readonly key: { readonly session: string } | { readonly tenant: string; readonly task: string };
  /** The tenant whose rate it counts against, if known beforehand. */
  readonly tenant?: string;
  /** Throws unless the caller may touch this task now. */
  readonly admit?: (snapshot: Snapshot) => void;
}

/** The broker's own access, for its sweep. */
export const brokerAccess = (session: string): Access => ({ actor: 'broker', call: 'Sweep', key: { session } });

interface Row {
  state: string;
  due_at: number | null;
  chore_at: number | null;
  store: string;
  closed_at: number | null;
  unchecked: number;
  stage: string | null;
  unknown_calls: number;
  now: number;
  digest: string;
  minimum_version: number;
}

/** The clock is read outside the subquery, so after any wait for the lock. */
const select = (rest: string): string => `
  SELECT t.*, p.digest, p.minimum_version, authority_ms() AS now
  FROM (SELECT state, due_at, chore_at, store, closed_at, unchecked, stage, unknown_calls, task
        FROM tasks WHERE ${rest}) t,
       (SELECT digest, minimum_version FROM policies ORDER BY version DESC LIMIT 1) p`;

const READ = { bySession: select('session = ?'), byName: select('tenant = ? AND task = ?') };
const LOCK = { bySession: select('session = ? FOR UPDATE'), byName: select('tenant = ? AND task = ? FOR UPDATE') };
const page = (filter: string) => `${select(`tenant = ? AND task > ? ${filter} ORDER BY task LIMIT ?`)} ORDER BY t.task`;
const LIST = { all: page(''), open: page('AND closed_at IS NULL') };

const toSnapshot = (row: Row, { limits }: Admission): Snapshot => ({
  task: JSON.parse(row.state) as TaskState,
  now: row.now,
  newestPolicy: row.digest,
  minimumPolicyVersion: row.minimum_version,
  maxEvidenceBytes: limits.evidencePerTask,
});

async function find(reader: Reader, statements: typeof READ, { key }: Access): Promise<Row> {
  const [row] = await ('session' in key
    ? reader.query<Row>(statements.bySession, key.session)
    : reader.query<Row>(statements.byName, key.tenant, key.task));
  return row ?? unknownTask();
}

/** A grant that a call makes is a captured credential, which may replace an earlier one. */
const destroysSecrets = (event: Event): boolean =>
  ['transition.passed', 'transition.failed', 'task.closed'].includes(event.type) ||
  ((event.type === 'call.finished' || event.type === 'call.settled') && event.grants.length > 0);

/** Reads and changes tasks. All that happens to one task is serialized by the lock on its row. */
export class Tasks {
  constructor(
    private readonly database: Database,
    private readonly keys: KeyRing,
    private readonly policies: Policies,
    private readonly admission: Admission,
    private readonly metrics: BrokerMetrics,
  ) {}

  read(access: Access): Promise<Snapshot> {
    return this.admission.run(access.tenant, async () => {
      const snapshot = toSnapshot(await find(this.database, READ, access), this.admission);
      access.admit?.(snapshot);
      return snapshot;
    });
  }

  list(tenant: string, after: string, limit: number, includeClosed: boolean): Promise<Snapshot[]> {
    return this.admission.run(tenant, async () =>
      (await this.database.query<Row>(includeClosed ? LIST.all : LIST.open, tenant, after, limit)).map((row) =>
        toSnapshot(row, this.admission),
      ),
    );
  }

  /** Runs `decide` on the locked task and commits. If it refuses, nothing changes but the evidence of the refusal. */
  change<Result>(access: Access, decide: (change: TaskChange) => Result | Promise<Result>): Promise<Result> {
    return this.admission.run(access.tenant, async () => {
      let admitted = false;
      try {
        return await this.#transact(access, (change) => {
          access.admit?.(change);
          admitted = true;
          return decide(change);
        });
      } catch (error) {
        if (admitted && error instanceof PhaselockError && error.isRefusal) {
          this.metrics.refused(error.reason);
          await this.#transact(access, (change) => recordRefusal(change, access.call, error.reason));
        }
        throw error;
      }
    });
  }

  /** Stores the task that `make` returns, and lets `decide` record its first event. */
  create<Result>(
    access: Access,
    make: (sql: Transaction) => Promise<TaskState>,
    decide: (change: TaskChange) => Promise<Result>,
  ): Promise<Result> {
    const insert = async (sql: Transaction) => {
      const task = await make(sql);
      const inserted = await sql.query(
        `INSERT INTO tasks (session, tenant, task, store, unchecked, state) VALUES (?, ?, ?, '', 0, ?)
         ON CONFLICT DO NOTHING RETURNING session`,
        task.session,
        task.tenant,
        task.task,
        JSON.stringify(task),
      );
      if (inserted.length === 0) fail('TASK_EXISTS', `task ${quote(task.task)} exists already`);
    };
    return this.admission.run(access.tenant, () => this.#transact(access, decide, insert));
  }

  async #transact<Result>(
    access: Access,
    decide: (change: TaskChange) => Result | Promise<Result>,
    first?: (sql: Transaction) => Promise<void>,
  ): Promise<Result> {
    const { result, events } = await this.database.transaction(async (sql) => {
      await first?.(sql);
      const row = await find(sql, LOCK, access);
      const change = new TaskChange(toSnapshot(row, this.admission), access.actor, sql, this.keys, this.policies);
      const result = await decide(change);
      save(change, row);
      return { result, events: change.recorded };
    });
    for (const event of events) this.metrics.committed(event);
    if (events.some(destroysSecrets)) this.database.eraseHistory?.();
    return result;
  }
}

/** Leaves the indexed columns alone where it can: `due_at` is moved later only once it has come. */
function save({ task, now, sql, recorded }: TaskChange, row: Row): void {
  const state = JSON.stringify(task);
  const needed = dueAt(task, now) ?? null;
  const due = needed !== null && row.due_at !== null && row.due_at > now ? Math.min(needed, row.due_at) : needed;
  const columns = [
    task.closure?.at ?? null,
    storeOf(task),
    due,
    choreAt(task, now) ?? null,
    recorded.length ? 1 : row.unchecked,
    task.pending?.stage ?? null,
    task.calls.filter((call) => call.state === 'UNKNOWN').length,
  ];
  const stored = [row.closed_at, row.store, row.due_at, row.chore_at, row.unchecked, row.stage, row.unknown_calls];
  if (columns.some((value, index) => value !== stored[index])) {
    const update = `UPDATE tasks SET closed_at = ?, store = ?, due_at = ?, chore_at = ?, unchecked = ?, stage = ?,
      unknown_calls = ?, state = ? WHERE session = ?`;
    sql.write(update, ...columns, state, task.session);
  } else if (state !== row.state) {
    sql.write('UPDATE tasks SET state = ? WHERE session = ?', state, task.session);
  }
}
