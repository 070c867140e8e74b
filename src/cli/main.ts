#!/usr/bin/env node
// Command files only declare options, and import their work when it runs, so that `--help` and each daemon load little.
import { Command } from 'commander';
import { PhaselockError, UsageError } from '../core/errors.js';
import { addDaemonCommands } from './daemons/command.js';
import { addDatabaseCommands } from './databases/command.js';
import { addDevCommand } from './dev/command.js';
import { addDoctorCommand } from './doctor/command.js';
import { addEvidenceCommand } from './evidence/command.js';
import { addKeygenCommand } from './keygen/command.js';
import { addPolicyCommand } from './policy/command.js';
import { addTaskCommand } from './task/command.js';
import { addTopCommand } from './top/command.js';

const program = new Command('phaselock')
  .description("Controls what an AI agent's model can see and use in each phase of a task.")
  .showHelpAfterError('(add --help for usage)');

addDaemonCommands(program);
addDevCommand(program);
addKeygenCommand(program);
addPolicyCommand(program);
addEvidenceCommand(program);
addDatabaseCommands(program);
addTaskCommand(program);
addTopCommand(program);
addDoctorCommand(program);

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof PhaselockError) console.error(`phaselock: ${error.reason}: ${error.message}`);
  else if (error instanceof UsageError) console.error(`phaselock: ${error.message}`);
  else console.error(error);
  process.exit(1);
}
