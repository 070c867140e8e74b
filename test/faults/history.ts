// What the clients did and saw. Times are ticks of one counter, so they order calls whatever any clock says.

/** A planted value: its kind, its task's number, and a number of its own. Only `kept` ones may cross an edge. */
export const PLANTED = /(kept|private|account|turn|call|result)_(\d+)_\d+/g;

export interface TaskHistory {
  number: number;
  name: { tenant: string; task: string };
  session: string;
  appends: { value: string; itemId: number; revision: number; receipt: string; ended: number }[];
  exports: { started: number; epoch: number; revision: number; receipt: string; items: Map<number, string> }[];
  /** By mark. Each call that is sent has a mark of its own, and a repeat of a call id has the same. */
  calls: Map<string, { handles: string[]; replies: string[] }>;
  /** Verdicts of PASS. */
  passes: { token?: string; requestId: string; epoch: number; receipt: string; ended: number }[];
}

export class History {
  readonly tasks: TaskHistory[] = [];
  /** Where each handle was given out. */
  readonly handles = new Map<string, { task: number; epoch: number }>();
  /** How many operations ended each way: `ok`, or a reason. */
  readonly outcomes = new Map<string, number>();
  /** Told the message of each operation that fails. */
  readonly listeners = new Set<(failure: string) => void>();
  operations = 0;
  #ticks = 0;

  tick(): number {
    return ++this.#ticks;
  }

  count(outcome: string): void {
    this.operations++;
    this.outcomes.set(outcome, (this.outcomes.get(outcome) ?? 0) + 1);
  }
}

export const payloadOf = (jws: string): any => JSON.parse(Buffer.from(jws.split('.')[1], 'base64url').toString());
