import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { chownSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { freePort } from './ports.js';
import { programPath } from './programs.js';
import { serverCertificate } from './server-certificate.js';
import { scratchFolder, startServer, type ServerProcess } from './server-process.js';

export interface TestPostgres extends ServerProcess {
  port: number;
  /** The superuser's URL for the database `postgres`, with its password. */
  url: string;
  /** Set if the server was started with `tls`. */
  caFile?: string;
  /** Makes an empty database and returns the superuser's URL for it. */
  createDatabase(options?: string): Promise<string>;
  /** Runs SQL as the superuser, in the database of `url` if given. */
  sql(text: string, url?: string): Promise<any[]>;
}

interface Options {
  /** The certificate's names, or true for its address. */
  tls?: boolean | string;
  settings?: Record<string, string>;
}

// PostgreSQL refuses to run as root.
const NOBODY = 65534;

export async function startPostgres({ tls, settings }: Options = {}): Promise<TestPostgres> {
  const program = realpathSync(await programPath('postgres'));
  const [folder, port, password] = [scratchFolder('postgres'), await freePort(), randomUUID()];
  const certificate = tls ? await serverCertificate(tls === true ? undefined : tls, folder) : undefined;
  writeFileSync(join(folder, 'password'), password);
  const owner = process.getuid?.() === 0 ? { uid: NOBODY, gid: NOBODY } : undefined;
  if (owner) for (const name of ['.', ...readdirSync(folder)]) chownSync(join(folder, name), NOBODY, NOBODY);
  const options = { ...owner, cwd: folder, env: { PATH: process.env.PATH, LC_ALL: 'C' } };

  const initialize = '-D data -U postgres -A scram-sha-256 --pwfile password -E UTF8 --no-sync'.split(' ');
  await promisify(execFile)(join(dirname(program), 'initdb'), initialize, options);
  const flags = Object.entries({
    port,
    listen_addresses: '127.0.0.1',
    unix_socket_directories: '',
    ...(certificate && { ssl: 'on', ssl_cert_file: certificate.cert, ssl_key_file: certificate.key }),
    ...settings,
  }).flatMap(([name, value]) => ['-c', `${name}=${value}`]);
  // SIGQUIT stops every backend at once with no checkpoint, so the next start recovers as from a crash.
  const launch = { ...options, ready: /ready to accept connections/, crashSignal: 'SIGQUIT' as const };
  const server = await startServer(program, ['-D', 'data', ...flags], launch);

  const urlOf = (database: string) => `postgres://postgres:${password}@127.0.0.1:${port}/${database}`;
  async function sql(text: string, url = urlOf('postgres')) {
    const client = new pg.Client({ connectionString: url, ssl: false });
    await client.connect();
    return (await client.query(text).finally(() => client.end())).rows;
  }
  let databases = 0;
  async function createDatabase(databaseOptions = '') {
    const name = `test_${++databases}`;
    await sql(`CREATE DATABASE ${name} ${databaseOptions}`);
    return urlOf(name);
  }
  return { ...server, port, url: urlOf('postgres'), caFile: certificate?.cert, createDatabase, sql };
}
