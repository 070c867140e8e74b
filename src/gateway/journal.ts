// The record that makes a reservation run at most once, whichever replica it reaches and however often.
import { decrypt, deriveKey, encrypt } from '../core/cipher.js';
import { randomId } from '../core/digest.js';
import { fail } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import type { Database, SqlValue, Transaction } from '../database/database.js';
import { resultDigest, signExecution } from '../evidence/execution.js';
import type { VerifiedReceipt } from '../evidence/receipt.js';
import { Execution } from '../gen/phaselock/v1/gateway.js';
import { notExecuted, unknown, type Ending, type Unanswered } from './ending.js';

export type Reservation = VerifiedReceipt<'call.reserved'>['event'];

/** The sole right to run a reservation. */
export interface Claim {
  readonly id: string;
  /** The database's clock when the row was written, and `performance.now()` from no later than that. */
  readonly time: number;
  readonly since: number;
}

interface Row {
  claim: string;
  deadline: number;
  receipt: string | null;
  result: Buffer | null;
  horizon: number;
  now: number;
}

const INSERT = `INSERT INTO gateway_journal (reservation, claim, reserved_at, deadline)
  VALUES (?, ?, ?, authority_ms() + ?) ON CONFLICT DO NOTHING`;
// The horizon is read after the insert: if a purge made room for a second claim, its horizon is visible by then.
const READ = `SELECT claim, deadline, receipt, result, horizon, authority_ms() AS now
  FROM gateway_journal, gateway_horizon WHERE reservation = ?`;
const CLOSE = 'UPDATE gateway_journal SET receipt = ? WHERE reservation = ? AND receipt IS NULL RETURNING claim';
// The claim's holder alone knows the real outcome, so it may replace the UNKNOWN that others wrote meanwhile.
const FINISH = 'UPDATE gateway_journal SET receipt = ?, result = ? WHERE reservation = ? AND claim = ?';

/** In an outage every new request fails its claim. Those must leave room for the outcomes of calls that ran. */
const UNWRITTEN = { forClaims: 1000, inAll: 4000 };
const FORGOTTEN = unknown('the reservation is older than the journal, which was created, purged or restored since');

const resultKey = (callKey: Buffer): Buffer => deriveKey(callKey, 'recorded result');

export class Journal {
  /** Outcomes that the database was not there to take, as the parameters of FINISH. */
  readonly #unwritten = new Set<SqlValue[]>();

  constructor(
    private readonly database: Database,
    private readonly keys: KeyRing,
    private readonly onEnding: (reservation: Reservation, ending: Ending) => void,
  ) {}

  /** Wins the reservation for `budgetMs`, durably, or returns what became of it. */
  async claim(reservation: Reservation, callKey: Buffer, budgetMs: number): Promise<Claim | Execution> {
    const [id, since] = [randomId(), performance.now()];
    let found: Row | undefined;
    try {
      found = await this.#enter(reservation, id, budgetMs, ({ now }) =>
        now < reservation.notAfter ? undefined : notExecuted('DEADLINE_EXCEEDED', 'the reservation arrived too late'),
      );
    } catch (error) {
      // The row may have been committed all the same, and would then read as a call in flight.
      const ending = notExecuted('STORE_UNAVAILABLE', "the gateway's journal was unavailable");
      if (this.#unwritten.size < UNWRITTEN.forClaims) {
        this.#unwritten.add([this.#sign(reservation, ending, reservation.time), null, reservation.reservation, id]);
      }
      throw error;
    }
    if (found?.claim === id && found.receipt === null) return { id, time: found.now, since };
    return this.#recorded(reservation, callKey, found);
  }

  /** Bars the reservation for good unless it is journalled already, and returns what became of it. */
  async bar(reservation: Reservation, callKey: Buffer, ending: Unanswered): Promise<Execution> {
    return this.#recorded(reservation, callKey, await this.#enter(reservation, randomId(), 0, () => ending));
  }

  /** Signs the outcome and resolves once it is durable. */
  async finish(reservation: Reservation, callKey: Buffer, claim: Claim, ending: Ending): Promise<Execution> {
    const time = claim.time + Math.round(performance.now() - claim.since);
    const answer = 'reply' in ending ? ending : undefined;
    const receipt = this.#sign(reservation, ending, time, answer && resultDigest(callKey, answer.reply));
    const content = { receipt: '', reply: answer?.reply, captured: answer?.captured ?? {} };
    const encoded = answer && Buffer.from(Execution.encode(content).finish());
    const result = encoded ? encrypt(resultKey(callKey), encoded, reservation.reservation) : null;
    const parameters = [receipt, result, reservation.reservation, claim.id];
    this.onEnding(reservation, ending);
    try {
      await this.#write(parameters);
    } catch (error) {
      if (this.#unwritten.size < UNWRITTEN.inAll) this.#unwritten.add(parameters);
      throw error;
    }
    return { ...content, receipt };
  }

  /** Writes the outcomes that an outage held up. */
  async catchUp(): Promise<void> {
    for (const parameters of this.#unwritten) {
      await this.#write(parameters);
      this.#unwritten.delete(parameters);
    }
  }

  #write(parameters: SqlValue[]): Promise<void> {
    return this.database.transaction(async (transaction) => transaction.write(FINISH, ...parameters));
  }

  /** Inserts the row if there is none, and closes it if it must not run or has run out of time. */
  async #enter(
    reservation: Reservation,
    id: string,
    budgetMs: number,
    refusal: (row: Row) => Unanswered | undefined,
  ): Promise<Row | undefined> {
    const key = reservation.reservation;
    const read = async (transaction: Transaction) => (await transaction.query<Row>(READ, key))[0];
    const judge = (row: Row) => {
      if (row.claim === id) return reservation.time < row.horizon ? FORGOTTEN : refusal(row);
      return row.now < row.deadline ? undefined : unknown('the gateway that ran the call recorded no outcome in time');
    };
    const { row, ending } = await this.database.transaction(async (transaction) => {
      transaction.write(INSERT, key, id, reservation.time, budgetMs);
      const row = await read(transaction);
      const ending = row?.receipt === null ? judge(row) : undefined;
      if (!row || !ending) return { row };
      const closed = await transaction.query(CLOSE, this.#sign(reservation, ending, row.now), key);
      return { row: await read(transaction), ending: closed.length > 0 ? ending : undefined };
    });
    if (ending) this.onEnding(reservation, ending);
    return row;
  }

  #recorded(reservation: Reservation, callKey: Buffer, row: Row | undefined): Execution {
    // No row means that a purge has just taken it. The next attempt finds the reservation behind the horizon.
    if (!row?.receipt) fail('CALL_IN_PROGRESS', 'the call is still running');
    const content = row.result && decrypt(resultKey(callKey), row.result, reservation.reservation);
    return { ...(content ? Execution.decode(content) : Execution.create()), receipt: row.receipt };
  }

  #sign({ reservation, operationDigest }: Reservation, ending: Ending, time: number, result?: string): string {
    const { outcome, secretVersions = {} } = ending;
    const rest = 'cause' in ending ? { cause: ending.cause, detail: ending.detail } : { resultDigest: result };
    return signExecution(
      { schema: 'phaselock.execution.v1', reservation, operationDigest, outcome, secretVersions, time, ...rest },
      this.keys,
    );
  }
}
