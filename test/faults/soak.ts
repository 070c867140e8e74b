// No faults: tasks open and close, retention runs, and neither memory nor any store may keep growing.
import { statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import { History } from './history.js';
import { phaselock } from './offline.js';
import { startSite, type Arrangement, type Site } from './site.js';
import { LANES } from './trial.js';
import { runWorkload } from './workload.js';

/** A store's size follows the rate of work, so that is held steady, at what a small machine keeps up with. */
const STEP_MS = 200;
const SAMPLE_MS = 5000;
const RETENTION = { everyMs: 10_000, olderThan: '20s' };
const MIB = 2 ** 20;
/** The last third of the run may exceed the middle third by this much. The first is for warming up. */
const FLAT = { factor: 1.1, plus: 4 };
const MOST_MIB = 512;
/** A ledger fills up to 20,000 attempts, and is cut back to that each minute. */
const MOST_ATTEMPTS = 30_000;

async function storeSizes({ servers, brokers, gateways, sidecars }: Site): Promise<Record<string, number>> {
  if (!servers) {
    const size = ({ sqlite }: { sqlite: string }) => statSync(sqlite).size;
    return {
      'broker database': size(brokers[0].settings.database),
      'gateway journal': size(gateways[0].settings.database),
      'context store': size(sidecars[0].settings.store),
    };
  }
  const schemaSize = async (name: string) => {
    const tables = `FROM pg_class WHERE relkind = 'r' AND relnamespace = 'phaselock_${name}'::regnamespace`;
    return Number((await servers.postgres.sql(`SELECT sum(pg_total_relation_size(oid)) AS bytes ${tables}`))[0].bytes);
  };
  return {
    'broker database': await schemaSize('broker'),
    'gateway journal': await schemaSize('gateway'),
    'context store': Number(/used_memory:(\d+)/.exec(await servers.redis.nodes[0].command('INFO', 'memory'))![1]),
  };
}

async function sample(site: Site): Promise<Record<string, number>> {
  const bytes = await storeSizes(site);
  for (const replicas of [site.sidecars, site.brokers, site.gateways]) {
    for (const [index, daemon] of replicas.entries()) {
      const [, resident] = /^phaselock_process_resident_memory_bytes\S* (\d+)/m.exec(await daemon.metrics())!;
      bytes[`${daemon.role} ${index + 1} memory`] = Number(resident);
    }
  }
  return bytes;
}

function attemptsIn(ledger: string): number {
  const database = new Sqlite(ledger, { readonly: true });
  const attempts = database.prepare('SELECT count(*) FROM attempts').pluck().get() as number;
  database.close();
  return attempts;
}

/** Prints each series' mean in each third of the run, and returns whether all are flat and bounded. */
function judge(samples: Record<string, number>[], print: (line: string) => void): boolean {
  const third = Math.floor(samples.length / 3);
  const thirds = [samples.slice(0, third), samples.slice(third, -third), samples.slice(-third)];
  print(`${'MiB'.padEnd(20)}   first  middle    last    peak`);
  const verdicts = Object.keys(samples[0]).map((name) => {
    const means = thirds.map((part) => part.reduce((sum, each) => sum + each[name], 0) / part.length / MIB);
    const peak = Math.max(...samples.map((each) => each[name])) / MIB;
    const fault = means[2] > means[1] * FLAT.factor + FLAT.plus ? 'GROWING' : peak > MOST_MIB ? 'TOO LARGE' : '';
    print(`${name.padEnd(20)}${[...means, peak].map((each) => each.toFixed(1).padStart(8)).join('')}  ${fault}`);
    return !fault;
  });
  return verdicts.every(Boolean);
}

interface SoakOptions {
  arrangement: Arrangement;
  seed: number;
  minutes: number;
  progress(this: void, line: string): void;
}

export async function soak({ arrangement, seed, minutes, progress }: SoakOptions): Promise<boolean> {
  const site = await startSite({ arrangement });
  const history = new History();
  const endsAt = performance.now() + minutes * 60_000;
  const done = () => performance.now() >= endsAt;
  const samples: Record<string, number>[] = [];
  let [tasks, archived, attempts] = [0, 0, 0];
  const every = async (ms: number, work: () => Promise<void>) => {
    while (await sleep(ms).then(() => !done())) await work();
  };
  const retain = (daemon: string, file: string, ...flags: string[]) =>
    phaselock(site, 'retention', daemon, '--config', file, '--older-than', RETENTION.olderThan, ...flags);
  try {
    await Promise.all([
      runWorkload(
        { site, history, seed, left: [], abandons: false, stepMs: STEP_MS, copyStore: async () => {}, done },
        LANES,
      ),
      every(RETENTION.everyMs, async () => {
        const { stdout } = await retain(
          'broker',
          site.brokers[0].configFile,
          '--archive',
          site.installation.path('archive'),
        );
        for (const [, removed] of stdout.matchAll(/removed (\d+) tasks/g)) archived += Number(removed);
        await retain('gateway', site.gateways[0].configFile);
      }),
      every(SAMPLE_MS, async () => {
        samples.push(await sample(site));
        attempts = Math.max(attempts, ...site.sidecars.map(({ settings }) => attemptsIn(settings.ledger)));
        tasks += history.tasks.splice(0).length;
        history.handles.clear();
        site.tool.log.length = 0;
        if (samples.length % 12 === 0)
          progress(`${history.operations} operations, ${tasks} tasks, ${archived} archived`);
      }),
    ]);
  } finally {
    await site.stop();
  }
  const flat = judge(samples, progress);
  const crashes = site.daemons.flatMap((daemon) => daemon.crashes);
  crashes.forEach((crash) => progress(`a daemon crashed: ${crash}`));
  const passed = flat && archived > 0 && attempts <= MOST_ATTEMPTS && crashes.length === 0;
  const totals = `${history.operations} operations and ${tasks} tasks (${archived} archived) in ${minutes} min`;
  progress(`${totals}, with at most ${attempts} attempts in a ledger: ${passed ? 'flat and bounded' : 'FAILED'}\n`);
  return passed;
}
