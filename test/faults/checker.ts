// Holds the clients' histories, the tool's log and the broker's evidence against promises 1 to 4.
import { fromRanges } from '../../src/evidence/statements.js';
import { payloadOf, PLANTED, type History, type TaskHistory } from './history.js';
import { credentialOf } from './site.js';
import type { ToolCall } from './tool.js';

export interface Violation {
  promise: number;
  what: string;
}
export type Report = (promise: number, what: string) => void;

/** As policy.yaml has them: uses in an epoch, and in a task. */
const USES: Record<string, [number, number]> = { look_up: [5, 24], pay: [2, 4] };

/** What one task's evidence says happened. */
export class Account {
  readonly receipts: Set<string>;
  readonly events: any[];
  /** The epoch in which each item was written, and the revision at which it left. */
  readonly born = new Map<number, number>();
  readonly left = new Map<number, number>();
  readonly resets: number[] = [];

  constructor(evidence: string[]) {
    this.receipts = new Set(evidence);
    this.events = evidence.map(payloadOf);
    for (const { type, epoch, write, commit, reset } of this.events) {
      if (type !== 'context.written' && type !== 'transition.passed') continue;
      const removed = commit?.fates.filter(({ fate }: any) => fate !== 'keep').map(({ id }: any) => id);
      const leaving = write ? fromRanges([...write.evicted, ...write.expired]) : reset ? this.born.keys() : removed;
      for (const id of leaving) if (!this.left.has(id)) this.left.set(id, (write ?? commit).revision);
      for (const { id } of (write ?? commit).added) this.born.set(id, epoch);
      if (reset) this.resets.push(epoch);
    }
  }

  of(type: string): any[] {
    return this.events.filter((event) => event.type === type);
  }
}

/** For what an export gave, or a store holds, in some epoch. */
export function checkContent(
  task: TaskHistory,
  account: Account,
  epoch: number,
  items: Map<number, string>,
  report: Report,
) {
  for (const [id, text] of items) {
    const born = account.born.get(id);
    if (born === undefined) report(3, `item ${id} was given out with no evidence of its writing`);
    for (const [value, kind, owner] of text.matchAll(PLANTED)) {
      if (Number(owner) !== task.number) report(4, `it was shown ${value}, which is another task's`);
      if (born === undefined || born === epoch) continue;
      const wasReset = account.resets.some((reset) => born < reset && reset <= epoch);
      if (kind !== 'kept' || wasReset) report(2, `${value} of epoch ${born} is still there in epoch ${epoch}`);
    }
  }
}

function checkExports(task: TaskHistory, account: Account, report: Report): void {
  for (const { started, epoch, revision, receipt, items } of task.exports) {
    if (!account.receipts.has(receipt)) report(3, `the export of revision ${revision} is not in the evidence`);
    checkContent(task, account, epoch, items, report);
    const passed = task.passes.find((pass) => pass.ended < started && pass.epoch > epoch);
    if (passed) report(2, `epoch ${epoch} was exported after epoch ${passed.epoch} had begun`);
    for (const append of task.appends) {
      if (append.ended > started && append.revision > revision) continue;
      if ((account.left.get(append.itemId) ?? Infinity) <= revision) continue;
      // A demoted account leaves its message behind.
      const demoted = append.value.startsWith('account') && account.born.get(append.itemId)! < epoch;
      if (!items.get(append.itemId)?.includes(demoted ? 'about' : append.value)) {
        report(3, `${append.value} was acknowledged at revision ${append.revision} and is missing at ${revision}`);
      }
    }
  }
  for (const { value, itemId, receipt } of task.appends) {
    const recorded = account.born.has(itemId) && (!receipt || account.receipts.has(receipt));
    if (!recorded) report(3, `${value} was acknowledged without evidence`);
  }
}

function groupBy<T>(list: T[], keysOf: (each: T) => unknown[]): Map<unknown, T[]> {
  const groups = new Map<unknown, T[]>();
  for (const each of list) for (const key of keysOf(each)) groups.set(key, [...(groups.get(key) ?? []), each]);
  return groups;
}

function checkTokens(task: TaskHistory, account: Account, report: Report): void {
  for (const type of ['transition.begun', 'transition.passed']) {
    for (const events of groupBy(account.of(type), ({ lease }) => [lease.tokenDigest]).values()) {
      if (events.length > 1) report(1, `one token has ${events.length} ${type} events`);
    }
  }
  for (const passes of groupBy(task.passes, ({ token }) => (token ? [token] : [])).values()) {
    if (new Set(passes.map(({ epoch, requestId }) => `${epoch} ${requestId}`)).size > 1)
      report(1, 'a token passed twice');
  }
  for (const { epoch, receipt } of task.passes) {
    if (!account.receipts.has(receipt)) report(3, `the transition to epoch ${epoch} is not in the evidence`);
  }
}

function checkCalls(task: TaskHistory, account: Account, calls: ToolCall[], history: History, report: Report): void {
  const epochs = new Map(account.of('call.reserved').map(({ reservation, epoch }) => [reservation, epoch]));
  const ends = [...account.of('call.finished'), ...account.of('call.settled')];
  const outcomes = new Map(ends.map(({ reservation, outcome }) => [reservation, outcome]));
  for (const { mark, reservation, credential, account: payee } of calls) {
    const epoch = epochs.get(reservation);
    if (epoch === undefined) report(3, `the tool ran ${mark} with no reservation in the evidence`);
    if (outcomes.get(reservation) === 'NOT_EXECUTED') report(1, `the tool ran ${mark}, whose use was given back`);
    if (credential !== credentialOf(task.name.tenant)) report(4, `${mark} carried another tenant's credential`);
    if (payee && !payee.startsWith(`account_${task.number}_`)) report(4, `${mark} paid another task's ${payee}`);
    for (const handle of task.calls.get(mark)!.handles) {
      const given = history.handles.get(handle)!;
      if (given.task !== task.number) report(4, `${mark} ran on another task's handle`);
      else if (epoch && given.epoch !== epoch) report(2, `${mark} ran in epoch ${epoch} on a handle of ${given.epoch}`);
    }
  }
  for (const reservation of epochs.keys()) {
    if (!outcomes.has(reservation)) report(5, `reservation ${reservation} never got an outcome`);
  }
  for (const uses of groupBy(calls, ({ mark }) => task.calls.get(mark)!.handles).values()) {
    if (uses.length > 1)
      report(1, `one handle caused ${uses.length} calls: ${uses.map(({ mark }) => mark).join(', ')}`);
  }
  for (const [operation, [inEpoch, inTask]] of Object.entries(USES)) {
    const made = calls.filter((call) => call.operation === operation);
    const most = Math.max(
      0,
      ...[...groupBy(made, (call) => [epochs.get(call.reservation)]).values()].map((all) => all.length),
    );
    if (most > inEpoch || made.length > inTask)
      report(1, `${operation} ran ${made.length} times, ${most} in one epoch`);
  }
  for (const [mark, { replies }] of task.calls) {
    const wrong = replies.find((reply) => !reply.includes(`"${mark.replace('call', 'result')}"`));
    if (wrong) report(4, `${mark} was answered with ${wrong}`);
  }
}

export function checkHistory(
  history: History,
  accounts: Map<string, Account>,
  toolLog: ToolCall[],
  reportFor: (task: TaskHistory) => Report,
): void {
  const callsOf = groupBy(toolLog, ({ mark }) => [Number(mark.split('_')[1])]);
  for (const task of history.tasks) {
    const [account, report] = [accounts.get(task.session)!, reportFor(task)];
    checkExports(task, account, report);
    checkTokens(task, account, report);
    checkCalls(task, account, callsOf.get(task.number) ?? [], history, report);
  }
}
