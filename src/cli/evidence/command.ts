import type { Command } from 'commander';
import { withConnectionFlags } from '../connection.js';
import type { ExportFlags } from './export.js';
import type { VerifyFlags } from './verify.js';

export function addEvidenceCommand(program: Command): void {
  const evidence = program.command('evidence').description('export signed evidence, and verify it offline');

  withConnectionFlags(evidence.command('export'))
    .description("print a tenant's evidence as JSON Lines")
    .option('--task <name>', "only this task's")
    .option('--out <file>', 'append durably to this file what it does not have yet')
    .option('--follow', 'with --out: keep doing so until stopped')
    .action(async (flags: ExportFlags) => (await import('./export.js')).exportCommand(flags));
  evidence
    .command('verify')
    .description('check evidence with public keys alone; exits with 2 on FAIL and 3 on INSUFFICIENT_DATA')
    .argument('<files...>', 'exports and archives, in any order; - is standard input')
    .requiredOption('--trust <file>', 'trust.json from keygen')
    .option('--accept-revoked <ids>', 'signing keys, with commas, that were revoked in a rotation and never leaked')
    .option('--max-age <duration>', 'require the closing seal to be this recent, such as 1h')
    .option('--json', 'print the report as JSON')
    .action(async (files: string[], flags: VerifyFlags) => (await import('./verify.js')).verifyCommand(files, flags));
}
