// Faults from outside the daemons. Each heals itself, and returns whether it really took effect.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { programPath } from '../support/programs.js';
import { eventually } from '../support/server-process.js';
import type { History } from './history.js';
import type { Random } from './random.js';
import type { Site } from './site.js';

export type Outage = () => Promise<boolean>;

const WAIT_MS = 2500;
export const within = (ms: number, event: Promise<unknown>): Promise<boolean> =>
  Promise.race([event.then(() => true), sleep(ms, false, { ref: false })]);

/** Whether a client meets such a failure soon. */
function felt(history: History, failure: RegExp): Promise<boolean> {
  let listener: (text: string) => void;
  const met = new Promise<void>((resolve) =>
    history.listeners.add((listener = (text) => failure.test(text) && resolve())),
  );
  return within(WAIT_MS, met).finally(() => history.listeners.delete(listener));
}

function daemonOutages(site: Site, history: History, random: Random): Record<string, Outage> {
  const skew = (role: string) => async () => {
    const target = random.pick(site.replicasOf(role));
    // On SQLite a daemon's clock is its database's too, and what it dates ahead must still fall due within the run.
    const ms = random.pick([-1, 1]) * (500 + random.below(site.servers ? 120_000 : 5000));
    const fired = await within(WAIT_MS, target.order({ action: 'skew', ms }).fired);
    await sleep(600);
    target.order({ action: 'skew', ms: 0 });
    return fired;
  };
  /** Under a file-size limit of one byte, every write to a file fails. Setting it needs no privilege. */
  async function fullDisk() {
    const prlimit = await programPath('prlimit');
    const { daemon } = random.pick(site.servers ? site.replicasOf('sidecar') : site.daemons);
    const limit = (bytes: string, pid = daemon.child.pid) => spawnSync(prlimit, [`--pid=${pid}`, `--fsize=${bytes}:`]);
    const { child } = daemon;
    limit('1');
    return felt(history, /SQLITE_(FULL|IOERR)/).finally(() => child === daemon.child && limit('unlimited'));
  }
  async function emptyLedger() {
    const target = random.pick(site.replicasOf('sidecar'));
    let emptied = false;
    await target.replace(() => {
      for (const suffix of ['', '-wal', '-shm']) rmSync(target.daemon.settings.ledger + suffix, { force: true });
      emptied = true;
    });
    return emptied;
  }
  return {
    'clock skew: sidecar': skew('sidecar'),
    'clock skew: broker': skew('broker'),
    'clock skew: gateway': skew('gateway'),
    'full disk': fullDisk,
    'sidecar replaced with an empty ledger': emptyLedger,
  };
}

function serverOutages(servers: NonNullable<Site['servers']>, history: History): Record<string, Outage> {
  const { postgres, redis, vault } = servers;
  let [primary, replica] = redis.nodes;
  const offset = async (node: typeof primary) =>
    Number(/master_repl_offset:(\d+)/.exec(await node.command('INFO', 'replication'))![1]);

  async function failOver() {
    const [, password] = await replica.command('CONFIG', 'GET', 'masterauth');
    await replica.command('CONFIG', 'SET', 'masterauth', 'cut off');
    await primary.command('CLIENT', 'KILL', 'TYPE', 'replica');
    const lastReplicated = await offset(replica);
    await eventually(() => redis.sentinel.command('SENTINEL', 'FAILOVER', 'main'));
    await eventually(async () => {
      const [, port] = await redis.sentinel.command('SENTINEL', 'get-master-addr-by-name', 'main');
      assert.equal(Number(port), replica.port);
    });
    // Sentinel's own greetings come to a few hundred bytes.
    const lostWrites = (await offset(primary)) - lastReplicated > 2000;
    await primary.command('REPLICAOF', '127.0.0.1', replica.port);
    await primary.command('CLIENT', 'KILL', 'USER', 'phaselock');
    [primary, replica] = [replica, primary];
    await primary.command('CONFIG', 'SET', 'masterauth', password);
    await eventually(async () => assert.match(await primary.command('INFO', 'replication'), /state=online/));
    return lostWrites;
  }
  return {
    'Redis failover with lost writes': failOver,
    async 'Redis out of memory'() {
      await primary.command('CONFIG', 'SET', 'maxmemory', 1);
      return felt(history, /OOM/).finally(() => primary.command('CONFIG', 'SET', 'maxmemory', 0));
    },
    'Redis connections cut': async () => (await primary.command('CLIENT', 'KILL', 'USER', 'phaselock')) > 0,
    'PostgreSQL restart': () => postgres.restart().then(() => true),
    async 'PostgreSQL connections cut'() {
      const cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'phaselock%'";
      return (await postgres.sql(cut)).length > 0;
    },
    async 'Vault sealed'() {
      await servers.askVault('sys/seal', {});
      const fired = await felt(history, /SECRET_UNAVAILABLE/);
      await vault.restart();
      await eventually(servers.fillVault);
      return fired;
    },
  };
}

export const outagesOf = (site: Site, history: History, random: Random): Record<string, Outage> => ({
  ...daemonOutages(site, history, random),
  ...(site.servers && serverOutages(site.servers, history)),
});
