import type { Orchestrator } from '../../client/orchestrator.js';
import { readDevFile } from '../../client/settings.js';
import { fail, UsageError } from '../../core/errors.js';
import type { Task } from '../../gen/phaselock/v1/common.js';
import { devFolder, withOrchestrator, type ConnectionFlags } from '../connection.js';
import { printJson, printLines } from '../terminal.js';

export interface TaskFlags extends ConnectionFlags {
  readonly json?: boolean;
}

export type TaskAction<Flags = object> = (
  broker: Orchestrator,
  task: string,
  flags: Flags & TaskFlags,
) => Promise<void>;

export async function runOnTask<Flags>(
  given: string | undefined,
  flags: Flags & TaskFlags,
  action: TaskAction<Flags>,
): Promise<void> {
  const folder = devFolder(flags);
  const task = given ?? (folder && (await readDevFile(folder)).task);
  if (!task) throw new UsageError('name the task; `phaselock task list` shows them');
  await withOrchestrator(flags, (broker) => action(broker, task, flags));
}

export const taskIn = ({ task }: { task?: Task }): Task => task ?? fail('INTERNAL', "the broker's answer has no task");

export const report = ({ json }: TaskFlags, value: unknown, lines: readonly string[]): void =>
  json ? printJson(value) : printLines(lines);
