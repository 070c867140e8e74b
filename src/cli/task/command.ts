import { InvalidArgumentError, Option, type Command } from 'commander';
import { withConnectionFlags } from '../connection.js';
import type { TaskAction, TaskFlags } from './target.js';

const actions = () => import('./actions.js');
const decisions = () => import('./decisions.js');
const history = () => import('./history.js');

function wholeNumber(text: string): number {
  if (!/^[1-9]\d{0,14}$/.test(text)) throw new InvalidArgumentError('It must be a whole number from 1.');
  return Number(text);
}

/** The broker reads an empty field as "any" or "all", which an unset shell variable must not come to mean. */
function filled(text: string): string {
  if (!text) throw new InvalidArgumentError('It must not be empty.');
  return text;
}

export function addTaskCommand(program: Command): void {
  const task = program.command('task').description('open, move, inspect and close tasks, as their orchestrator');
  const add = (name: string, description: string) =>
    withConnectionFlags(task.command(name).description(description)).option('--json', 'print JSON, for scripts');
  const onTask = <Flags>(name: string, description: string, load: () => Promise<TaskAction<Flags>>) =>
    add(name, description)
      .argument('[task]', "the task's name; with --dev, the task that it opened", filled)
      .action(async (given: string | undefined, flags: Flags & TaskFlags) =>
        (await import('./target.js')).runOnTask(given, flags, await load()),
      );

  add('open', 'open a task and print its ticket')
    .argument('[task]', 'a name that is unique in the tenant; the broker makes one otherwise', filled)
    .option('--agent <id>', 'the SPIFFE ID of the agent that will do the work')
    .option('--principal <name>', 'on whose behalf it works')
    .option('--phase <name>', "where to start, instead of the policy's initial phase", filled)
    .action(async (name: string | undefined, flags: TaskFlags) => (await actions()).open(name, flags));
  onTask('ticket', 'print a fresh ticket', async () => (await actions()).ticket);
  add('list', 'list tasks, and the requests that wait for approval')
    .option('--all', 'include closed tasks')
    .option('--state <state>', 'only tasks in this state, such as quarantined or awaiting_approval', filled)
    .action(async (flags: TaskFlags) => (await actions()).list(flags));
  onTask('describe', "show a task's state, grants and open calls", async () => (await actions()).describe);
  onTask('show', "print a task's timeline from its evidence", async () => (await history()).show)
    .option('--item <id>', 'say whether the model can see this item, and why not', wholeNumber)
    .option('--trust <file>', 'trust.json, to check signatures with (env: PHASELOCK_TRUST; --dev has its own)', filled);

  onTask(
    'transition',
    'freeze a task and print the token for an edge',
    async () => (await actions()).transition,
  ).requiredOption('--to <phase>', 'where the edge leads', filled);
  onTask('reset', 'freeze a task and print the token for a reset', async () => (await actions()).reset)
    .requiredOption('--reason <text>', 'recorded in evidence')
    .option('--to <phase>', 'the phase to reset into, instead of the current one', filled);
  onTask('cancel', 'withdraw a pending transition or reset', async () => (await actions()).cancel);
  for (const verb of ['approve', 'deny'] as const) {
    onTask(verb, `${verb} the edge that the agent is waiting for`, async () => (await decisions())[verb])
      .option('--request <number>', 'only if this request, as `task list` showed it, is the one waiting', wholeNumber)
      .option('--to <phase>', 'only if the edge leads to this phase', filled)
      .option('--reason <text>', 'recorded in evidence; a denied agent is told');
  }

  onTask('revoke', 'revoke grants, with their handles', async () => (await actions()).revoke)
    .addOption(new Option('--grant <name>', 'this grant').argParser(filled).conflicts('all'))
    .option('--all', 'every grant');
  const outcome = new Option('--outcome <outcome>', "with --call: what the tool's own records show");
  onTask('reconcile', 'finish a quarantined transition, or settle a call', async () => (await decisions()).reconcile)
    .option('--call <reservation>', 'the call whose outcome is unknown', filled)
    .addOption(outcome.choices(['succeeded', 'failed', 'not-executed']))
    .option('--wait <duration>', 'how long to wait for a sidecar to finish the transition', '60s');
  onTask('close', 'end a task and destroy its key', async () => (await actions()).close);
  onTask('evidence', "print a task's signed events, one JWS a line", async () => (await history()).evidence);
}
