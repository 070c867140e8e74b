// `npm run test:faults`. docs/promises.md describes the runs.
import { Command, InvalidArgumentError, Option } from 'commander';
import { GUARDS, withoutGuard } from './guards.js';
import type { Arrangement } from './site.js';
import { soak } from './soak.js';
import { runTrial, type Trial } from './trial.js';

function count(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

const options = new Command('npm run test:faults --')
  .option('--seed <n>', 'decides each choice of operation and fault', count, 1)
  .option('--faults <n>', 'how many random faults must fire in each arrangement', count, 100)
  .option('--operations <n>', 'how many operations clients must make in each arrangement', count, 10_000)
  .addOption(new Option('--arrangement <name>', 'only this one').choices(['replicated', 'sqlite']))
  .option('--no-sweep', 'leave out the kill before and after each step')
  .option(
    '--guards [pattern]',
    'instead, remove guards (by name, or all) one at a time, and fail unless the checker notices',
  )
  .option('--soak <minutes>', 'instead, run without faults, and fail unless memory and stores stay flat', count)
  .parse()
  .opts();

function printCounts(title: string, counts: Map<string, number>): void {
  console.log(title);
  for (const name of [...counts.keys()].sort()) console.log(`${String(counts.get(name)).padStart(9)}  ${name}`);
}

function print({ violations, fired, outcomes, states, faults, operations, tasks, toolCalls, seconds }: Trial): boolean {
  printCounts('Faults that fired', fired);
  printCounts('Operations, by how they ended', outcomes);
  printCounts('Named states that tasks were left in, each resolved by its command', states);
  for (const { promise, what } of violations.slice(0, 30)) console.log(`BROKEN promise ${promise}: ${what}`);
  const totals = `${faults} faults, ${operations} operations, ${tasks} tasks and ${toolCalls} tool calls`;
  console.log(`${totals} in ${seconds} s: ${violations.length} violations\n`);
  return violations.length === 0;
}

const arrangements: Arrangement[] = options.arrangement ? [options.arrangement] : ['replicated', 'sqlite'];
const { seed, faults, operations } = options;
const passed: boolean[] = [];
const guards = GUARDS.filter(({ name }) => options.guards === true || (options.guards && name.match(options.guards)));
for (const guard of guards) {
  const [caught] = await withoutGuard(guard, seed);
  console.log(`promise ${guard.promise} without "${guard.name}": ${caught ? `caught: ${caught.what}` : 'NOT CAUGHT'}`);
  passed.push(caught !== undefined);
}
for (const arrangement of options.guards ? [] : arrangements) {
  console.log(`${arrangement}, seed ${seed}`);
  const run = { arrangement, seed, progress: console.log };
  if (options.soak) passed.push(await soak({ ...run, minutes: options.soak }));
  else
    passed.push(print(await runTrial({ ...run, faults, operations, sweep: options.sweep ? ['before', 'after'] : [] })));
}
process.exit(passed.length > 0 && passed.every(Boolean) ? 0 : 1);
