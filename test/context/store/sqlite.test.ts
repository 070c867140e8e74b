import assert from 'node:assert/strict';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import Driver from 'better-sqlite3';
import { openContextStore, storeConfig } from '../../../src/context/store/open.js';
import { openSqliteStore, type SqliteStore } from '../../../src/context/store/sqlite.js';
import { scratchFolder } from '../../support/server-process.js';
import { appendOf, newScope, storeContract, swapOf } from './contract.js';

const freshPath = () => join(scratchFolder('store'), 'context.db');

describe('SQLite context store', () => {
  let now = Date.now();
  let path: string;
  let stores: [SqliteStore, SqliteStore];
  let file: Driver.Database;
  const open = () => openSqliteStore(path, { clock: () => now });
  beforeEach(async () => {
    path = freshPath();
    stores = [await open(), await open()];
    file = new Driver(path);
  });
  afterEach(() => Promise.all([...stores, file].map(async (each) => each.close())));

  const damage = (change: string) => async (scope: string) => file.prepare(`${change} WHERE scope = ?`).run(scope);
  storeContract(() => ({
    stores,
    pass: async (ms) => {
      now += ms;
    },
    async lifetimes(scope) {
      await stores[0].sweep();
      const sql = `SELECT expires_at FROM (SELECT scope, expires_at FROM contexts UNION ALL SELECT scope, expires_at
        FROM bars UNION ALL SELECT scope, expires_at FROM items LEFT JOIN contexts USING (scope)) WHERE scope = ?`;
      return (file.prepare(sql).pluck().all(scope) as number[]).map((end) => end - now);
    },
    damages: [damage(`UPDATE contexts SET revision = 'x', sequence = 'y'`), damage('UPDATE items SET box = 5')],
  }));

  it('[R11, T23] ends a lifetime and a lease at their very millisecond', async () => {
    const [[store], scope] = [stores, newScope()];
    await store.append(scope, appendOf(1, { lifetimeMs: 100 }));
    assert.equal(await store.swap(scope, swapOf({ leaseExpiresAt: now })), 'LEASE_EXPIRED');
    now += 99;
    assert.equal(await store.swap(scope, swapOf({ leaseExpiresAt: now + 1, lifetimeMs: 1 })), 'COMMITTED');
    assert.ok(await store.peek(scope));
    now += 1;
    assert.equal(await store.peek(scope), undefined);
  });

  it('has another id in another file', async () => {
    const another = await openContextStore(storeConfig.parse({ sqlite: freshPath() }));
    await another.close();
    assert.notEqual(another.id, stores[0].id);
  });

  it('writes a few pages for an append to a large context', async () => {
    const [[store], scope] = [stores, newScope()];
    const boxes = Array.from({ length: 2000 }, (_, n) => ({ id: 10 + n, box: Buffer.alloc(1024, n) }));
    await store.append(scope, appendOf(1, { boxes }));
    file.pragma('wal_checkpoint(TRUNCATE)');
    now += 1000;
    await store.append(scope, appendOf(2));
    assert.ok(statSync(`${path}-wal`).size < 16 * 4096);
  });
});
