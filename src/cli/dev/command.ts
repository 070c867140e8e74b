import type { Command } from 'commander';
import type { DevOptions } from './run.js';

export function addDevCommand(program: Command): void {
  program
    .command('dev')
    .description('run all three daemons on loopback with a throwaway CA, and open one task')
    .option('--dir <dir>', 'where keys, certificates, data and dev.json go', '.phaselock')
    .option('--policy <file>', 'a policy in YAML, which is signed anew whenever it changes (default: the starter)')
    .option('--secrets <dir>', "the folder of the policy's secret files (default: DIR/secrets)")
    .option('--log-level <level>', 'debug, info, warn, error or silent', 'warn')
    .action(async (options: DevOptions) => {
      const [{ startDev }, { runUntilSignal }] = await Promise.all([
        import('./run.js'),
        import('../daemons/signals.js'),
      ]);
      await runUntilSignal(() => startDev(options));
    });
}
