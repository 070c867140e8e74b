import { setFlagsFromString } from 'node:v8';
import type { Command } from 'commander';
import type { ConfigurationFlags } from '../configuration.js';

/**
 * `heapGrowth` is the garbage that may pile up, in percent of the live heap. Every pod pays for a sidecar's memory, and a
 * gateway's garbage has held secrets.
 */
const DAEMONS = {
  sidecar: {
    description: "serve an agent's contexts on localhost",
    heapGrowth: 50,
    load: () => import('./sidecar.js'),
  },
  broker: {
    description: 'hold tasks, grants, handles and evidence',
    heapGrowth: 300,
    load: () => import('./broker.js'),
  },
  gateway: {
    description: 'put secrets into tool calls and scrub the replies',
    heapGrowth: 50,
    load: () => import('./gateway.js'),
  },
};

/**
 * Left alone, V8 shrinks both generations in every pause, and collects all the time once work comes back. So little survives
 * a scavenge that waking other threads for it costs more than they save.
 */
const steadyHeap = (growth: number): void =>
  setFlagsFromString(`--heap-growing-percent=${growth} --semi-space-growth-factor=16 --no-parallel-scavenge`);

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
      steadyHeap(heapGrowth);
      await runUntilSignal(() => daemon.configureAndStart(flags));
    });
  }
}
