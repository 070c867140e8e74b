// npm run bench -- [--json FILE] [--targets | --wide]. docs/performance.md gives the method.
import { writeFileSync } from 'node:fs';
import { cpus } from 'node:os';
import { parseArgs } from 'node:util';
import { otherRows, targetRows, TARGETS } from './rows.js';
import { startServices } from './services.js';

const { values: options } = parseArgs({
  options: {
    json: { type: 'string' },
    targets: { type: 'boolean' },
    wide: { type: 'boolean' },
  },
});

console.log(`${cpus().length} cores of ${cpus()[0].model}, Node ${process.version}`);
const services = await startServices();
if (options.wide) {
  await (await import('./wide.js')).goWide(services);
} else {
  const rows = [...(await targetRows(services)), ...(options.targets ? [] : await otherRows(services))];
  const figure = (value: number) => value.toFixed(value < 100 ? 2 : 0).padStart(9);
  console.log(`${'row'.padEnd(28)}${'metric'.padEnd(11)}     ours     peer   better  target`);
  for (const { name, metric, ours, peer } of rows) {
    const better = metric === 'per_second' ? ours / peer : peer / ours;
    const target = TARGETS[`${name} ${metric}`];
    const verdict = target ? `  ${target.toFixed(2)}x ${better >= target ? 'met' : 'MISSED'}` : '';
    console.log(
      `${name.padEnd(28)}${metric.padEnd(11)}${figure(ours)}${figure(peer)}${better.toFixed(2).padStart(8)}x${verdict}`,
    );
  }
  if (options.json) writeFileSync(options.json, `${JSON.stringify(rows, null, 2)}\n`);
}
process.exit(0);
