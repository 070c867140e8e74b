// Looks into the stores as someone would who had them all, and the broker's key file too.
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { BROKER_SCHEMA } from '../../src/broker/schema.js';
import { unwrapContextKey } from '../../src/broker/tasks/context-key.js';
import type { TaskState } from '../../src/broker/tasks/state.js';
import { readKeyFile } from '../../src/cli/keygen/files.js';
import { openContextStore, storeConfig } from '../../src/context/store/open.js';
import type { StoredContext } from '../../src/context/store/store.js';
import { Boxes } from '../../src/context/boxes.js';
import { storeKey } from '../../src/context/stored.js';
import { KeyRing } from '../../src/core/keys.js';
import { databaseConfig, openDatabase } from '../../src/database/open.js';
import { scopeDigest } from '../../src/evidence/statements.js';
import { Account, checkContent, type Report } from './checker.js';
import { PLANTED, type TaskHistory } from './history.js';
import type { Site } from './site.js';

const READABLE = new RegExp(`${PLANTED.source}|credential_of_\\w+`);

export async function openStores(site: Site) {
  const { settings } = site.brokers[0];
  const database = await openDatabase(databaseConfig.parse(settings.database), BROKER_SCHEMA);
  const store = await openContextStore(storeConfig.parse(site.sidecars[0].settings.store));
  const keys = new KeyRing(await readKeyFile(settings.keys));
  const copies = new Map<string, StoredContext[]>();
  const read = ({ name, session }: TaskHistory) => store.read(storeKey(scopeDigest({ ...name, session })));
  const epochOf = (stored: StoredContext): number => JSON.parse(stored.header).epoch;

  async function stateOf({ session }: TaskHistory): Promise<TaskState> {
    const [row] = await database.query<{ state: string }>('SELECT state FROM tasks WHERE session = ?', session);
    return JSON.parse(row.state);
  }

  /** What the key that the broker now has for the task can read of `stored`. */
  async function decrypt({ key, session }: TaskState, stored: StoredContext): Promise<Map<number, string>> {
    const cipher = key && new Boxes(unwrapContextKey(keys, session, key));
    const entries = (await cipher?.unpack(stored.boxes).catch(() => [])) ?? [];
    return new Map(entries.map(({ item }) => [item.id, JSON.stringify([item.text, item.calls])]));
  }

  async function accountOf({ session }: TaskHistory): Promise<Account> {
    const rows = await database.query<{ jws: string }>(
      'SELECT jws FROM evidence WHERE session = ? ORDER BY seq',
      session,
    );
    return new Account(rows.map(({ jws }) => jws));
  }

  /** Every file that a daemon or a server has written. */
  async function dataFiles(): Promise<string[]> {
    const { servers, installation, sidecars } = site;
    const folders = [installation.path('data')];
    if (servers) {
      await servers.postgres.sql('CHECKPOINT');
      folders.push(join((await servers.postgres.sql('SHOW data_directory'))[0].data_directory, 'base'));
      for (const node of servers.redis.nodes) folders.push((await node.command('CONFIG', 'GET', 'dir'))[1]);
    } else folders.push(dirname(sidecars[0].settings.store.sqlite));
    const entries = folders.flatMap((folder) => readdirSync(folder, { recursive: true, withFileTypes: true }));
    return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  }

  return {
    database,
    stateOf,
    accountOf,

    /** Keeps the task's ciphertext as it is now, as a replica or a backup of the store might. */
    async copy(task: TaskHistory): Promise<void> {
      const stored = await read(task);
      if (stored) copies.set(task.session, [...(copies.get(task.session) ?? []), stored]);
    },

    /** For a task at rest. */
    async checkTask(task: TaskHistory, report: Report): Promise<void> {
      const state = await stateOf(task);
      for (const copy of copies.get(task.session) ?? []) {
        const ended = state.closure || epochOf(copy) < state.epoch;
        if (ended && (await decrypt(state, copy)).size > 0)
          report(2, `a copy of epoch ${epochOf(copy)} can still be read`);
      }
      const stored = state.closure ? undefined : await read(task);
      if (stored) checkContent(task, await accountOf(task), state.epoch, await decrypt(state, stored), report);
    },

    async checkNothingIsReadable(report: Report): Promise<void> {
      const check = (where: string, text: string) => {
        const [found] = READABLE.exec(text) ?? [];
        if (found) report(2, `${found} can be read in ${where}`);
      };
      for (const { daemon } of site.daemons) check(`a ${daemon.role}'s log`, daemon.output);
      for (const file of await dataFiles()) {
        const bytes = readUnlessGone(file);
        for (let at = 0; at < bytes.length; at += 2 ** 26) check(file, bytes.toString('latin1', at, at + 2 ** 26 + 64));
      }
    },

    close: () => Promise.all([database.close(), store.close()]),
  };
}

function readUnlessGone(file: string): Buffer {
  try {
    return readFileSync(file);
  } catch (error: any) {
    if (error.code !== 'ENOENT') throw error;
    return Buffer.alloc(0);
  }
}

export type Stores = Awaited<ReturnType<typeof openStores>>;
