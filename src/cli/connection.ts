// The flags of every command that calls the broker. Flags come before variables, and variables before dev.json.
import type { Command } from 'commander';
import type { Orchestrator, OrchestratorOptions } from '../client/orchestrator.js';
import { UsageError } from '../core/errors.js';

export interface ConnectionFlags {
  readonly dev?: string;
  readonly broker?: string;
  readonly brokerId?: string;
  readonly cert?: string;
  readonly key?: string;
  readonly bundle?: string;
  readonly tenant?: string;
}

export const withConnectionFlags = (command: Command): Command =>
  command
    .optionsGroup('Connection:')
    .option('--dev <dir>', 'take all of these from a running `phaselock dev` (env: PHASELOCK_DEV)')
    .option('--broker <address>', 'host:port, with commas between replicas (env: PHASELOCK_BROKER)')
    .option('--broker-id <id>', 'the SPIFFE ID that the broker must have (env: PHASELOCK_BROKER_ID)')
    .option('--cert <file>', "the orchestrator's SVID (env: PHASELOCK_CERT, or else SPIFFE_ENDPOINT_SOCKET)")
    .option('--key <file>', 'its private key (env: PHASELOCK_KEY)')
    .option('--bundle <file>', 'the trusted CA certificates (env: PHASELOCK_BUNDLE)')
    .option('--tenant <name>', 'the tenant to act for (env: PHASELOCK_TENANT)')
    .optionsGroup('Options:');

/** `--dev` names a whole installation, so variables that were set for another one do not mix into it. */
export function clientOptions(flags: ConnectionFlags): OrchestratorOptions {
  const given = Object.entries({
    PHASELOCK_DEV: flags.dev,
    PHASELOCK_BROKER: flags.broker,
    PHASELOCK_BROKER_ID: flags.brokerId,
    PHASELOCK_CERT: flags.cert,
    PHASELOCK_KEY: flags.key,
    PHASELOCK_BUNDLE: flags.bundle,
    PHASELOCK_TENANT: flags.tenant,
  }).filter(([, value]) => value !== undefined);
  if (given.some(([, value]) => !value?.trim())) throw new UsageError('a connection flag is empty');
  return { env: { ...(flags.dev === undefined && process.env), ...Object.fromEntries(given) }, waitMs: 0 };
}

/** The folder of the `phaselock dev` that the command is to use, if any. */
export const devFolder = (flags: ConnectionFlags): string | undefined =>
  flags.dev ?? (process.env['PHASELOCK_DEV']?.trim() || undefined);

/** Runs `work` with a client whose requests default to the tenant, and closes the connection afterwards. */
export async function withOrchestrator<Result>(
  flags: ConnectionFlags,
  work: (orchestrator: Orchestrator) => Promise<Result>,
): Promise<Result> {
  const { connectOrchestrator } = await import('../client/orchestrator.js');
  const orchestrator = await connectOrchestrator(clientOptions(flags));
  try {
    if (!orchestrator.tenant) throw new UsageError('name the tenant with --tenant or PHASELOCK_TENANT');
    return await work(orchestrator);
  } finally {
    await orchestrator.close();
  }
}
