// What a person decides: whether an edge may be taken, and what became of something that was left in doubt.
import { createInterface } from 'node:readline/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Orchestrator } from '../../client/orchestrator.js';
import { fail, UsageError } from '../../core/errors.js';
import { duration } from '../../core/units.js';
import { Outcome, type Task } from '../../gen/phaselock/v1/common.js';
import { printNote } from '../terminal.js';
import { report, taskIn, type TaskAction } from './target.js';
import { describeRequest, standing } from './views.js';

const POLL_MS = 250;
const OUTCOMES = { succeeded: Outcome.SUCCEEDED, failed: Outcome.FAILED, 'not-executed': Outcome.NOT_EXECUTED };

async function confirmed(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`${question} [y/N] `).catch(() => '');
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

/** The decision names the request that was shown, so the broker refuses it if the agent has asked anew since. */
const decide =
  (approve: boolean): TaskAction<{ request?: number; to?: string; reason?: string }> =>
  async (broker, name, flags) => {
    const shown = taskIn(await broker.describeTask({ task: name }));
    const { pending } = shown;
    if (pending?.stage !== 'AWAITING_APPROVAL') fail('NO_TRANSITION', 'the task is not waiting for approval');
    const asks = approve && flags.request === undefined && process.stdin.isTTY && process.stderr.isTTY;
    if (asks || !flags.json) describeRequest(shown, pending).forEach(printNote);
    if (asks && !(await confirmed('Approve?'))) throw new UsageError('nothing was decided');
    const { request = pending.request, to: toPhase, reason } = flags;
    const task = taskIn(await broker.decideEdge({ task: name, approve, request, toPhase, reason }));
    report(flags, task, [
      approve ? `Approved: the agent may go on to ${pending.toPhase}.` : `Denied: the agent stays in ${task.phase}.`,
    ]);
  };

export const approve = decide(true);
export const deny = decide(false);

export const reconcile: TaskAction<{ call?: string; outcome?: keyof typeof OUTCOMES; wait: string }> = async (
  broker,
  name,
  flags,
) => {
  const { call, outcome } = flags;
  if (call && outcome) {
    const task = taskIn(await broker.reconcile({ task: name, reservation: call, outcome: OUTCOMES[outcome] }));
    return report(flags, task, [`Call ${call} is settled as ${outcome}.`]);
  }
  if (call ?? outcome) throw new UsageError('--call and --outcome go together');
  const waitMs = duration.safeParse(flags.wait).data;
  if (waitMs === undefined) throw new UsageError('--wait takes a duration, such as 30s or 5m');

  const before = taskIn(await broker.reconcile({ task: name }));
  const task = await awaitEnd(broker, before, waitMs);
  const passed = task.epoch > before.epoch;
  const cause = task.pending?.failure ? ` (${task.pending.failure.reason})` : '';
  const ending = isRunning(task, before)
    ? "No sidecar has finished it yet. One that uses the task's store must be running; or else reset the task."
    : `The transition ${passed ? 'passed' : `did not pass${cause}`}.`;
  report(flags, task, [ending, standing(task)]);
  if (!passed) process.exitCode = 1;
};

const isRunning = ({ pending }: Task, before: Task): boolean =>
  pending !== undefined &&
  pending.request === before.pending?.request &&
  !['QUARANTINED', 'FAILED'].includes(pending.stage);

async function awaitEnd(broker: Orchestrator, before: Task, waitMs: number): Promise<Task> {
  const deadline = performance.now() + waitMs;
  let task = before;
  while (isRunning(task, before) && performance.now() < deadline) {
    await sleep(POLL_MS);
    task = taskIn(await broker.describeTask({ task: before.task }));
  }
  return task;
}
