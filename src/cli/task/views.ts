import { quote } from '../../core/errors.js';
import type { PendingTransition, Task } from '../../gen/phaselock/v1/common.js';
import { formatTime, plural, table } from '../terminal.js';

const names = (list: readonly string[]): string => list.join(', ') || 'none';
const indent = (lines: readonly string[]): string[] => lines.map((line) => `  ${line}`);

/** So that a suggested command can be pasted, whatever the task is called. */
const shellArgument = (text: string): string =>
  `${text.startsWith('-') ? '-- ' : ''}${/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`}`;

export const standing = ({ task, state, phase, epoch }: Task): string =>
  `Task ${quote(task)} is ${state}, in phase ${phase}, epoch ${epoch}.`;

export function describeRequest(
  { task, phase, principal }: Task,
  { request, toPhase, effect, summary }: PendingTransition,
): string[] {
  const heading = `Request ${request}: task ${quote(task)}, for ${quote(principal)}, asks to go from ${phase} to ${toPhase}`;
  if (!effect) return [heading];
  const { kept, removed, tombstoned, removedLabels, grants } = effect;
  const rows = [
    ['keeps', plural(kept, 'item')],
    ['removes', `${plural(removed, 'item')}${tombstoned > 0 ? `, and leaves tombstones for ${tombstoned}` : ''}`],
    ['takes away', names(removedLabels)],
    ['grants', names(grants)],
  ];
  const said = summary ? ['  and takes along this summary:', ...summary.split('\n').map((line) => `  | ${line}`)] : [];
  return [heading, ...indent(table(rows)), ...said];
}

function waitingRequest(task: Task): string[] {
  const { pending } = task;
  if (pending?.stage !== 'AWAITING_APPROVAL') return [];
  const command = `phaselock task approve --request ${pending.request} ${shellArgument(task.task)}`;
  return ['', ...describeRequest(task, pending), `  To approve: ${command}`];
}

const describePending = ({ reset, toPhase, stage, failure }: PendingTransition): string =>
  `${reset ? 'reset' : 'edge'} to ${toPhase}, ${stage}${failure ? ` (${failure.reason})` : ''}`;

function note({ pending, openCalls }: Task): string {
  const unknown = openCalls.filter(({ state }) => state === 'UNKNOWN').length;
  return [pending && describePending(pending), unknown && plural(unknown, 'unknown outcome')]
    .filter(Boolean)
    .join('; ');
}

export function listTasks(tasks: readonly Task[]): string[] {
  if (tasks.length === 0) return ['No tasks.'];
  const rows = tasks.map((each) => {
    const { task, state, phase, epoch, principal, openedAt } = each;
    return [task, state, phase, epoch, principal, formatTime(openedAt), note(each)];
  });
  return [
    ...table([['TASK', 'STATE', 'PHASE', 'EPOCH', 'PRINCIPAL', 'OPENED', 'PENDING'], ...rows]),
    ...tasks.flatMap(waitingRequest),
  ];
}

export function describeTask(task: Task): string[] {
  const { pending } = task;
  const facts = [
    ['Task', task.task],
    ['Tenant', task.tenant],
    ['State', task.state],
    ['Phase', `${task.phase} (epoch ${task.epoch}, revision ${task.revision})`],
    ...(pending ? [['Pending', describePending(pending)]] : []),
    ...(pending?.reason ? [['Reason', pending.reason]] : []),
    ['Principal', task.principal],
    ['Agent', task.agent],
    ['Session', task.session],
    ['Policy', `version ${task.policyVersion}, ${task.policyDigest}`],
    ['Opened', formatTime(task.openedAt)],
    ['Expires', `${formatTime(task.expiresAt)}; its context at ${formatTime(task.contextExpiresAt)}`],
  ];
  const grants = task.grants.map(({ name, state, usesLeft, audience, operations, expiresAt }) => [
    name,
    state,
    usesLeft,
    audience,
    names(operations),
    formatTime(expiresAt),
  ]);
  const calls = task.openCalls.map(({ reservation, operation, state }) => [reservation, operation, state]);
  const section = (heading: string[], rows: (string | number)[][]) =>
    rows.length > 0 ? ['', ...table([heading, ...rows])] : [];
  return [
    ...table(facts),
    ...section(['GRANT', 'STATE', 'USES LEFT', 'TOOL', 'OPERATIONS', 'EXPIRES'], grants),
    ...section(['OPEN CALL', 'OPERATION', 'STATE'], calls),
    ...waitingRequest(task),
  ];
}
