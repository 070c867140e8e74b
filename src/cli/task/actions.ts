import { quote, UsageError } from '../../core/errors.js';
import type { Task } from '../../gen/phaselock/v1/common.js';
import { devFolder, withOrchestrator } from '../connection.js';
import { formatTime, plural, printNote } from '../terminal.js';
import { report, taskIn, type TaskAction, type TaskFlags } from './target.js';
import { describeTask, listTasks, standing } from './views.js';

const STATES = ['ACTIVE', 'AWAITING_APPROVAL', 'IN_TRANSITION', 'QUARANTINED', 'EXPIRED', 'CLOSED'];
/** A task comes with its grants, and a page has to fit in one message. */
const PAGE_SIZE = 200;

/** The credential goes to stdout alone, so that `$(...)` captures it. */
function handOver(flags: TaskFlags, response: object, credential: string, note: string): void {
  if (!flags.json) printNote(note);
  report(flags, response, [credential]);
}

export async function open(
  task: string | undefined,
  flags: TaskFlags & { agent?: string; principal?: string; phase?: string },
): Promise<void> {
  const dev = devFolder(flags) ? await import('../dev/installation.js') : undefined;
  const { agent = dev?.devId('agent'), principal = dev && 'dev', phase } = flags;
  if (!agent || !principal) throw new UsageError('a task needs --agent and --principal');
  const response = await withOrchestrator(flags, (broker) => broker.openTask({ task, agent, principal, phase }));
  handOver(flags, response, response.ticket, standing(taskIn(response)));
}

export async function list(flags: TaskFlags & { all?: boolean; state?: string }): Promise<void> {
  const state = flags.state?.toUpperCase().replaceAll('-', '_');
  if (state && !STATES.includes(state)) throw new UsageError(`--state is one of ${STATES.join(', ').toLowerCase()}`);
  const includeClosed = flags.all === true || state === 'CLOSED';
  const tasks: Task[] = [];
  await withOrchestrator(flags, async (broker) => {
    let pageToken = '';
    do {
      const page = await broker.listTasks({ includeClosed, pageToken, pageSize: PAGE_SIZE });
      for (const task of page.tasks.filter((each) => !state || each.state === state)) {
        // A listing leaves out the summary, which whoever approves from this output must see.
        const waits = task.pending?.stage === 'AWAITING_APPROVAL';
        tasks.push(waits ? taskIn(await broker.describeTask({ task: task.task })) : task);
      }
      pageToken = page.nextPageToken;
    } while (pageToken);
  });
  report(flags, tasks, listTasks(tasks));
}

export const describe: TaskAction = async (broker, name, flags) => {
  const task = taskIn(await broker.describeTask({ task: name }));
  report(flags, task, describeTask(task));
};

export const ticket: TaskAction = async (broker, task, flags) => {
  const response = await broker.reissueTicket({ task });
  handOver(flags, response, response.ticket, `The ticket is good until ${formatTime(response.expiresAt)}.`);
};

const frozen = (call: string, { expiresAt }: { expiresAt: number }) =>
  `The task is frozen. Its agent must pass this token to ${call} before ${formatTime(expiresAt)}.`;

export const transition: TaskAction<{ to: string }> = async (broker, task, flags) => {
  const response = await broker.issueTransition({ task, toPhase: flags.to });
  handOver(flags, response, response.token, frozen('Apply', response));
};

export const reset: TaskAction<{ to?: string; reason: string }> = async (broker, task, flags) => {
  const response = await broker.issueReset({ task, toPhase: flags.to, reason: flags.reason });
  handOver(flags, response, response.token, frozen('Reset', response));
};

export const cancel: TaskAction = async (broker, name, flags) => {
  const task = taskIn(await broker.cancelTransition({ task: name }));
  const waiting = task.pending ? ['It thaws once a sidecar has shown that nothing was committed.'] : [];
  report(flags, task, [standing(task), ...waiting]);
};

export const revoke: TaskAction<{ grant?: string; all?: boolean }> = async (broker, task, flags) => {
  if (!flags.grant && !flags.all) throw new UsageError('say what to revoke, with --grant NAME or --all');
  const response = await broker.revoke({ task, grant: flags.grant });
  const { grants, handles } = response;
  report(flags, response, [
    grants.length > 0
      ? `Revoked ${grants.join(', ')} and ${plural(handles, 'live handle')}. Exports fail until a transition or reset.`
      : `Task ${quote(task)} had nothing to revoke.`,
  ]);
};

export const close: TaskAction = async (broker, name, flags) => {
  const task = taskIn(await broker.closeTask({ task: name }));
  report(flags, task, [standing(task)]);
};
