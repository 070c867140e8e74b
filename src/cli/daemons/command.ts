import { setFlagsFromString } from 'node:v8';
import type { Command } from 'commander';
import type { ConfigurationFlags } from '../configuration.js';

/**
 * Every pod pays for a sidecar's memory. Left alone, V8 lets garbage grow to several times the live heap on a large node.
 * The young generation grows no further than loading the code has taken it.
 */
function keepHeapSmall<Loaded>(loaded: Loaded): Loaded {
  setFlagsFromString('--heap-growing-percent=30 --semi-space-growth-factor=1');
  return loaded;
}

const DAEMONS = {
  sidecar: {
    description: "serve an agent's contexts on localhost",
    load: () => import('./sidecar.js').then(keepHeapSmall),
  },
  broker: { description: 'hold tasks, grants, handles and evidence', load: () => import('./broker.js') },
  gateway: { description: 'put secrets into tool calls and scrub the replies', load: () => import('./gateway.js') },
};

export const withConfigurationFlags = (command: Command): Command =>
  command
    .option('--config <file>', 'the configuration, in YAML or JSON (env: PHASELOCK_CONFIG)')
    .option('--set <key=value>', 'override one setting, such as listen=127.0.0.1:7600', (next, all?: string[]) => [
      ...(all ?? []),
      next,
    ]);

export function addDaemonCommands(program: Command): void {
  for (const [name, { description, load }] of Object.entries(DAEMONS)) {
    withConfigurationFlags(program.command(name).description(description)).action(async (flags: ConfigurationFlags) => {
      const [{ daemon }, { runUntilSignal }] = await Promise.all([load(), import('./signals.js')]);
      await runUntilSignal(() => daemon.configureAndStart(flags));
    });
  }
}
