import { Argument, type Command } from 'commander';
import { withConnectionFlags } from '../connection.js';
import { withConfigurationFlags } from '../daemons/command.js';
import { ROLES, type Role } from './roles.js';
import type { DoctorFlags } from './run.js';

export function addDoctorCommand(program: Command): void {
  const role = new Argument(
    '[role]',
    'a daemon, by its configuration, or a client, by its environment; with --dev, all',
  );
  const doctor = program
    .command('doctor')
    .description('check identity, keys, policy, stores, peers and clocks, and say how to mend them')
    .addArgument(role.choices(ROLES));
  withConfigurationFlags(withConnectionFlags(doctor))
    .option('--json', 'print JSON, for scripts')
    .action(async (given: Role | undefined, flags: DoctorFlags) => (await import('./run.js')).doctor(given, flags));
}
