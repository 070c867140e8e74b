import type { Command } from 'commander';
import type { ConfigurationFlags } from '../configuration.js';
import { withConfigurationFlags } from '../daemons/command.js';
import type { Owner } from './open.js';
import type { RetentionFlags } from './retention.js';

/** Each command takes the configuration of the daemon whose database it works on. */
const databaseCommand = (program: Command, name: string): Command =>
  withConfigurationFlags(program.command(name)).addArgument(
    program.createArgument('<daemon>', 'whose database and configuration').choices(['broker', 'gateway']),
  );

export function addDatabaseCommands(program: Command): void {
  databaseCommand(program, 'migrate')
    .description("bring a database's tables up to date")
    .action(async (owner: Owner, flags: ConfigurationFlags) =>
      (await import('./migrate.js')).migrateCommand(owner, flags),
    );
  databaseCommand(program, 'retention')
    .description("archive and remove old evidence, or purge the gateway's journal")
    .requiredOption('--older-than <duration>', 'what to take out, such as 30d')
    .option('--accept-revoked <ids>', 'signing keys, with commas, that were revoked in a rotation and never leaked')
    .option('--archive <dir>', "where the broker's evidence goes")
    .action(async (owner: Owner, flags: RetentionFlags) =>
      (await import('./retention.js')).retentionCommand(owner, flags),
    );
  databaseCommand(program, 'restore')
    .description('make a restored backup safe to use; for the broker, this closes every open task')
    .option('--yes', 'confirm that a backup was just put back')
    .action(async (owner: Owner, flags: ConfigurationFlags & { yes?: boolean }) =>
      (await import('./restore.js')).restoreCommand(owner, flags),
    );
}
