// A broker's and a gateway's database on each engine, with real backups. PostgreSQL runs under the shipped roles.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { copyFileSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import Driver from 'better-sqlite3';
import { Installation } from '../../src/cli/dev/installation.js';
import { startPostgres } from '../support/postgres.js';
import { programPath } from '../support/programs.js';
import { scratchFolder } from '../support/server-process.js';
import { phaselock } from './story.js';

export async function sqliteEngine() {
  const folder = scratchFolder('sqlite');
  const file = (owner: string) => join(folder, `${owner}.db`);
  const using = async (owner: string, work: (driver: Driver.Database) => any) => {
    const driver = new Driver(file(owner));
    return Promise.resolve(work(driver)).finally(() => driver.close());
  };
  return {
    brokers: 1,
    database: (owner: string, _role?: string): object => ({ sqlite: file(owner) }),
    sql: (owner: string, text: string): Promise<any[]> => using(owner, (driver) => driver.prepare(text).all()),
    async backUp() {
      for (const owner of ['broker', 'gateway']) await using(owner, (driver) => driver.backup(file(`${owner}-backup`)));
    },
    async putBack() {
      for (const owner of ['broker', 'gateway']) {
        for (const suffix of ['-wal', '-shm']) rmSync(file(owner) + suffix, { force: true });
        copyFileSync(file(`${owner}-backup`), file(owner));
      }
    },
    stop: async () => {},
  };
}

export async function postgresEngine() {
  const server = await startPostgres();
  const [url, folder] = [await server.createDatabase(), scratchFolder('backup')];
  const urlOf = (role: string) => Object.assign(new URL(url), { username: `phaselock_${role}`, password: role }).href;
  const database = (owner: string, role = owner) => ({
    postgres: { url: urlOf(role), migrate: false, timeoutMs: 30_000 },
  });
  const roles = readFileSync(new URL('../../deploy/postgres-roles.sql', import.meta.url), 'utf8');

  await server.sql(roles, url);
  for (const role of ['owner', 'broker', 'gateway', 'retention'])
    await server.sql(`ALTER ROLE phaselock_${role} PASSWORD '${role}'`);
  const installation = await Installation.create(folder);
  const settings = { broker: installation.brokerSettings(['127.0.0.1:1']), gateway: installation.gatewaySettings() };
  for (const owner of ['broker', 'gateway']) {
    const config = join(folder, `${owner}.json`);
    writeFileSync(config, JSON.stringify({ ...settings[owner], database: database(owner) }));
    const migrated = await phaselock(
      'migrate',
      owner,
      '--config',
      config,
      '--set',
      `database.postgres.url=${urlOf('owner')}`,
    );
    assert.equal(migrated.code, 0, migrated.stderr);
  }

  const bin = dirname(realpathSync(await programPath('postgres')));
  const run = (program: string, ...args: string[]) => promisify(execFile)(join(bin, program), args, { cwd: folder });
  const sqlAs = async (connection: string, owner: string, text: string) =>
    server.sql(text, `${connection}?options=-csearch_path%3Dphaselock_${owner}`);
  return {
    brokers: 2,
    database,
    sql: (owner: string, text: string) => sqlAs(url, owner, text),
    sqlAs: (role: string, owner: string, text: string) => sqlAs(urlOf(role), owner, text),
    backUp: () => run('pg_dump', '--format=custom', '--file=backup', url),
    putBack: () => run('pg_restore', '--clean', '--single-transaction', `--dbname=${url}`, 'backup'),
    stop: () => server.stop(),
  };
}
