// One run: clients and faults together, then recovery, then the checks.
import assert from 'node:assert/strict';
import { messageOf } from '../../src/core/errors.js';
import { eventually } from '../support/server-process.js';
import { checkHistory, type Account, type Report, type Violation } from './checker.js';
import type { Driver } from './driver.js';
import { History, type TaskHistory } from './history.js';
import { Nemesis } from './nemesis.js';
import { verifyOffline } from './offline.js';
import { startSite, type Site, type SiteOptions } from './site.js';
import { revive } from './states.js';
import { openStores, type Stores } from './stores.js';
import type { Order } from './supervised.js';
import { runWorkload } from './workload.js';

export const LANES = 12;

/** No fault here damages data, so these would send an operator to reset a sound task. A failover does lose writes. */
const NEVER = /^(CONTEXT_CORRUPT|CONTEXT_WRONG_SCOPE|RECEIPT_INVALID|BINDING_MISMATCH|INTERNAL)/;
const ONLY_AFTER_LOSS = /^(CONTEXT_MISSING|CONTEXT_ROLLED_BACK|CONTEXT_UNRECEIPTED|READBACK_MISMATCH)/;

export interface TrialOptions extends SiteOptions {
  seed: number;
  /** The least of each, on top of the sweep's. */
  faults: number;
  operations: number;
  /** On which sides of each step the sweep kills each daemon. */
  sweep: Order['when'][];
  /** Leaves out the wait for recovery, and so promise 5. */
  hasty?: boolean;
  progress?(line: string): void;
}

/** Runs `work` on each of `list`, a few at a time. */
async function forEach<T>(list: T[], work: (each: T) => Promise<unknown>): Promise<void> {
  const queue = list.values();
  await Promise.all(
    Array.from({ length: LANES }, async () => {
      for (const each of queue) await work(each);
    }),
  );
}

async function disturb(site: Site, stores: Stores, history: History, nemesis: Nemesis, options: TrialOptions) {
  const { seed, faults, operations, sweep } = options;
  const left = await nemesis.sweep(sweep);
  const swept = { faults: nemesis.total, operations: history.operations };
  const fired = () => nemesis.total - swept.faults;
  const made = () => history.operations - swept.operations;
  const enough = () => fired() >= faults && made() >= operations;
  let over = false;
  const due = () => fired() < faults && fired() * operations <= made() * faults;
  const copyStore = (driver: Driver) => stores.copy(driver.task);
  await Promise.all([
    nemesis.strike(due, enough).finally(() => (over = true)),
    runWorkload({ site, history, seed, left, abandons: true, copyStore, done: () => over }, LANES),
  ]);
  site.tool.interferences.length = 0;
  await Promise.all(site.daemons.map(({ up }) => up));
  return left;
}

export async function runTrial(options: TrialOptions) {
  const started = performance.now();
  const site = await startSite(options);
  const stores = await openStores(site);
  const history = new History();
  const nemesis = new Nemesis(site, history, options.seed);
  const violations: Violation[] = [];
  const states = new Map<string, number>();
  const report: Report = (promise, what) => violations.push({ promise, what });
  const reportFor =
    ({ name }: TaskHistory): Report =>
    (promise, what) =>
      report(promise, `${name.tenant}/${name.task}: ${what}`);
  history.listeners.add((failure) => {
    if (NEVER.test(failure) || (!site.servers && ONLY_AFTER_LOSS.test(failure))) report(5, `a false alarm, ${failure}`);
  });
  const ticker = setInterval(
    () => options.progress?.(`${nemesis.total} faults, ${history.operations} operations`),
    10_000,
  );
  try {
    const left = await disturb(site, stores, history, nemesis, options);
    await forEach(options.hasty ? [] : left, (driver) =>
      revive(driver).then(
        (met) => met.forEach((name) => states.set(name, (states.get(name) ?? 0) + 1)),
        (error) => reportFor(driver.task)(5, messageOf(error)),
      ),
    );
    await forEach(history.tasks, (task) => eventually(() => stores.checkTask(task, reportFor(task))));
    if (!options.hasty) await closeEverything(site, stores).catch((error) => report(5, messageOf(error)));

    const accounts = new Map<string, Account>();
    for (const task of history.tasks) accounts.set(task.session, await stores.accountOf(task));
    checkHistory(history, accounts, site.tool.log, reportFor);
    for (const crash of site.daemons.flatMap(({ crashes }) => crashes)) report(5, `a daemon crashed: ${crash}`);
    for (const { daemon } of site.daemons) {
      for (const [line] of daemon.output.matchAll(/^.*"INTERNAL".*|^.*"a call did not pass".*/gm))
        report(5, `an internal error: ${line}`);
    }
    await stores.checkNothingIsReadable(report);
    if (!options.hasty) await verifyOffline(site, report);
  } finally {
    clearInterval(ticker);
    await stores.close();
    await site.stop();
  }
  const { operations, outcomes, tasks } = history;
  const seconds = Math.round((performance.now() - started) / 1000);
  const counts = { faults: nemesis.total, operations, tasks: tasks.length, toolCalls: site.tool.log.length, seconds };
  return { violations, fired: nemesis.fired, outcomes, states, ...counts };
}

/** Closes what is open, those tasks too whose ticket was lost. The daemons must then finish all else by themselves. */
async function closeEverything({ orchestrator }: Site, { database }: Stores): Promise<void> {
  const open = await database.query<object>('SELECT tenant, task FROM tasks WHERE closed_at IS NULL');
  await forEach(open, (name) => eventually(() => orchestrator.closeTask(name)));
  await eventually(async () => {
    const waiting = 'SELECT state FROM tasks WHERE chore_at IS NOT NULL OR due_at IS NOT NULL';
    for (const { state } of await database.query<{ state: string }>(waiting)) {
      const { task, closure, calls } = JSON.parse(state);
      assert.ok(closure.deletedSeq, `the context of ${task} is never deleted`);
      assert.equal(calls.length, 0, `the gateway is never asked about a call of ${task}`);
    }
  }, 60_000);
}

export type Trial = Awaited<ReturnType<typeof runTrial>>;
