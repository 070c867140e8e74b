// The named states of docs/promises.md, each with its one command, and the check that they resolve (promise 5).
import assert from 'node:assert/strict';
import { eventually } from '../support/server-process.js';
import { failureOf, type Driver } from './driver.js';

const DAMAGED = ['CONTEXT_MISSING', 'CONTEXT_ROLLED_BACK', 'CONTEXT_UNRECEIPTED'];
const LEASED = ['LEASED', 'PREPARED', 'COMMITTED', 'RECONCILING'];

interface NamedState {
  name: string;
  command(): Promise<unknown>;
}

/** The state that the task is in, if it is one that needs a command. */
export async function namedState(driver: Driver): Promise<NamedState | undefined> {
  const { task, contextVerdict } = await driver.agent('describe');
  const { state, pending, openCalls } = task;
  const reset = () => driver.reset();
  const ask = (method: string, request?: object) => () => driver.orchestrator(method, request);

  if (state === 'CLOSED' || LEASED.includes(pending?.stage)) return undefined;
  if (state === 'QUARANTINED') {
    const lapsed = pending.failure.reason.startsWith('LEASE_');
    return { name: `QUARANTINED by ${pending.failure.reason}`, command: lapsed ? ask('reconcile') : reset };
  }
  if (pending?.reset) return { name: 'IN_TRANSITION for a reset', command: reset };
  if (state === 'AWAITING_APPROVAL') {
    const command = async () => {
      await driver.orchestrator('decideEdge', { approve: true });
      await driver.move('requestEdge', { toPhase: pending.toPhase });
    };
    if (!DAMAGED.includes(contextVerdict.reason)) return { name: state, command };
  }
  if (DAMAGED.includes(contextVerdict.reason)) return { name: contextVerdict.reason, command: reset };
  if (pending) return { name: state, command: ask('cancelTransition') };

  const unknown = openCalls.find((call: any) => call.state === 'UNKNOWN');
  if (!unknown) return undefined;
  const { reservation } = unknown;
  const command = () => {
    const called = driver.site.tool.log.some((call) => call.reservation === reservation);
    const outcome = called ? 'OUTCOME_SUCCEEDED' : 'OUTCOME_NOT_EXECUTED';
    return driver.orchestrator('reconcile', { reservation, outcome });
  };
  return { name: `UNKNOWN call ${reservation}`, command };
}

/** Waits for what must need nobody: leases that run out, and reservations whose broker or gateway died. */
const settled = (driver: Driver) =>
  eventually(async () => {
    const { task } = await driver.site.orchestrator.describeTask(driver.task.name);
    assert.ok(!LEASED.includes(task.pending?.stage), `its transition stays ${task.pending?.stage}`);
    assert.ok(!task.openCalls.some((call: any) => call.state === 'RESERVED'), 'a call stays RESERVED');
    return task;
  }, 60_000);

/**
 * With all faults over, brings a task back to work and returns the states that it was found in. Throws if a state
 * outlives its command, or if the task cannot work and is in no named state.
 */
export async function revive(driver: Driver): Promise<string[]> {
  const met: string[] = [];
  // A busy machine can outlast a lease or a timeout with no fault at all, so those are tried again.
  for (let patience = 100; (await settled(driver)).state !== 'CLOSED'; patience--) {
    let state: NamedState | undefined;
    let failure = await failureOf(namedState(driver).then((found) => (state = found)));
    failure ??= await failureOf(state ? state.command() : driver.append('kept', true));
    if (!state && !failure) break;
    const passing = failure && (failure.retryable || failure.reason === 'LEASE_EXPIRED');
    assert.ok(patience > 0, `it stays in ${state?.name ?? failure?.reason}`);
    if (passing) {
      await new Promise((resolve) => setTimeout(resolve, 250));
      continue;
    }
    assert.ok(state, `it is in no named state, yet refuses with ${failure?.reason}: ${failure?.message}`);
    // The gateway can settle a call just before the orchestrator does.
    if (failure?.reason === 'INVALID_REQUEST' && state.name.startsWith('UNKNOWN')) continue;
    assert.ok(!failure, `the command for ${state.name} failed with ${failure?.reason}: ${failure?.message}`);
    const allowed = state.name.endsWith('LEASE_EXPIRED') ? 3 : 1;
    assert.ok(met.filter((name) => name === state!.name).length < allowed, `${state.name} outlived its command`);
    met.push(state.name);
  }
  return met.map((name) => name.replace(/^UNKNOWN call .*/, 'UNKNOWN call'));
}
