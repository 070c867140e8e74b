import type { Command } from 'commander';
import type { ConfigurationFlags } from '../configuration.js';
import { tuneV8 } from './v8-settings.js';

/** Two of the heaps may grow little: every pod pays for a sidecar's, and a gateway's garbage has held secrets. */
const DAEMONS = {
  sidecar: {
    description: "serve an agent's contexts on localhost",
    heapGrowth: 50,
    load: () => import('./sidecar.js'),
  },
  broker: {
    description: 'hold tasks, grants, handles and evidence',
    heapGrowth: 150,
    load: () => import('./broker.js'),
  },
  gateway: {
    description: 'put secrets into tool calls and scrub the replies',
    heapGrowth: 50,
    load: () => import('./gateway.js'),
  },
};

export const withConfigurationFlags = (command: Command): Command =>
  command
    .option('--config <file>', 'the configuration, in YAML or JSON (env: PHASELOCK_CONFIG)')
    .option('--set <key=value>', 'override one setting, such as listen=127.0.0.1:7600', (next, all?: string[]) => [
      ...(all ?? []),
      next,
    ]);

export function addDaemonCommands(program: Command): void {
  for (const [name, { description, heapGrowth, load }] of Object.entries(DAEMONS)) {
    withConfigurationFlags(program.command(name).description(description)).action(async (flags: ConfigurationFlags) => {
      const [{ daemon }, { runUntilSignal }] = await Promise.all([load(), import('./signals.js')]);
      tuneV8(heapGrowth);
      await runUntilSignal(() => daemon.configureAndStart(flags));
    });
  }
}
