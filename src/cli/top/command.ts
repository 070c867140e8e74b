import type { Command } from 'commander';
import type { TopFlags } from './run.js';

export function addTopCommand(program: Command): void {
  program
    .command('top')
    .description('watch rates, latency and refusals live; plain lines when piped')
    .argument('[urls...]', "the daemons' metrics endpoints, such as localhost:7601")
    .option('--dev <dir>', 'watch a running `phaselock dev` (env: PHASELOCK_DEV)')
    .option('--interval <duration>', 'the time between readings', '2s')
    .option('--count <n>', 'stop after this many intervals')
    .action(async (urls: string[], flags: TopFlags) => (await import('./run.js')).top(urls, flags));
}
