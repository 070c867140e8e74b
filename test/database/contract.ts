import assert from 'node:assert/strict';
import type { Database, Schema, Transaction } from '../../src/database/database.js';
import { openDatabase, type DatabaseConfig } from '../../src/database/open.js';

export const SCHEMA: Schema = {
  name: 'test',
  migrations: [
    [
      'CREATE TABLE rows (key TEXT PRIMARY KEY, count BIGINT NOT NULL, data BYTEA) WITHOUT ROWID',
      'CREATE INDEX rows_with_data ON rows (count) WHERE data IS NOT NULL',
    ],
  ],
};
export const withStep = (...steps: Schema['migrations'][number]): Schema => ({
  ...SCHEMA,
  migrations: [...SCHEMA.migrations, steps],
});

export const INSERT = 'INSERT INTO rows (key, count) VALUES (?, 0)';
export const insert = (database: Database, key: string) => database.transaction(async (t) => t.write(INSERT, key));
export const keysOf = async (database: Database) =>
  (await database.query<{ key: string }>('SELECT key FROM rows ORDER BY key')).map((row) => row.key);
export const outcomes = async (promises: Promise<unknown>[]) =>
  (await Promise.allSettled(promises)).map((result) =>
    result.status === 'fulfilled' ? 'ok' : (result.reason.reason ?? result.reason.message),
  );

/** What every engine promises. `fresh` configures an empty database. */
export function databaseContract(fresh: () => Promise<DatabaseConfig>) {
  describe('contract', () => {
    let config: DatabaseConfig;
    let database: Database;
    let opened: Database[];
    async function open(schema = SCHEMA, where = config) {
      const another = await openDatabase(where, schema);
      opened.push(another);
      return another;
    }
    beforeEach(async () => {
      [config, opened] = [await fresh(), []];
      database = await open();
    });
    afterEach(() => Promise.all(opened.map((each) => each.close())));

    it('returns values as they were stored', async () => {
      const row = { key: `é 語 😀 ? $1 '; --`, count: Number.MAX_SAFE_INTEGER, data: Buffer.from([0, 255, 92]) };
      const sql = 'INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT (key) DO NOTHING RETURNING *';
      assert.deepEqual(await database.query(sql, ...Object.values(row)), [row]);
      assert.deepEqual(await database.query(sql, ...Object.values(row)), []);
      assert.deepEqual(
        await database.query(
          `SELECT '?' AS mark, count(*) AS n, sum(count) AS total, max(count) > ? AS big FROM rows`,
          5,
        ),
        [{ mark: '?', n: 1, total: row.count, big: 1 }],
      );
    });

    it('sorts and compares text bytewise', async () => {
      const keys = ['B', 'Z', '_', 'a', 'a-b', 'aa', 'b', 'é'];
      await Promise.all(keys.toReversed().map((key) => insert(database, key)));
      assert.deepEqual(await keysOf(database), keys);
    });

    it('refuses text that it could not keep as it is, and keeps nothing of that transaction', async () => {
      for (const key of ['a\0b', '\ud800']) {
        await assert.rejects(database.query('SELECT * FROM rows WHERE key = ?', key), { reason: 'INVALID_REQUEST' });
        const both = database.transaction(async (t) => ['good', key].forEach((each) => t.write(INSERT, each)));
        await assert.rejects(both, { reason: 'INVALID_REQUEST' });
      }
      assert.deepEqual(await keysOf(database), []);
    });

    it('[T4] reads its clock afresh inside a transaction', async () => {
      await insert(database, 'a');
      await database.transaction(async (t) => {
        const sql = 'SELECT r.*, authority_ms() AS now FROM (SELECT * FROM rows WHERE key = ? FOR UPDATE) r';
        const now = async () => (await t.query<{ now: number }>(sql, 'a'))[0].now;
        const first = await now();
        assert.ok(Number.isInteger(first) && Math.abs(first - Date.now()) < 600_000);
        let reads = 0;
        while ((await now()) === first) assert.ok(++reads < 100_000);
      });
    });

    it('undoes only the transactions that fail', async () => {
      const refuse = async (t: Transaction) => {
        await t.query(INSERT, 'thrown');
        throw new Error('refused');
      };
      const duplicate = async (t: Transaction) => ['twice', 'twice'].forEach((key) => t.write(INSERT, key));
      const swallow = async (t: Transaction) => {
        t.write(INSERT, 'swallowed');
        await t.query(INSERT, 'swallowed').catch(() => {});
      };
      const failing = [refuse, duplicate, swallow].map((work) => database.transaction(work));
      assert.deepEqual(await outcomes([insert(database, 'a'), ...failing, insert(database, 'b')]), [
        'ok',
        'refused',
        'STORE_UNAVAILABLE',
        'STORE_UNAVAILABLE',
        'ok',
      ]);
      assert.deepEqual(await keysOf(database), ['a', 'b']);
    });

    it('keeps row values out of its errors', async () => {
      await insert(database, 'planted-value');
      const error = await insert(database, 'planted-value').catch((thrown) => thrown);
      assert.equal(error.reason, 'STORE_UNAVAILABLE');
      assert.doesNotMatch(JSON.stringify([error.message, error.cause.message, error.cause]), /planted/);
    });

    it('shows a write to its own transaction at once, and to others only after the commit', async () => {
      await database.transaction(async (t) => {
        t.write(INSERT, 'a');
        assert.equal((await t.query('SELECT * FROM rows')).length, 1);
        assert.deepEqual(await keysOf(database), []);
      });
      assert.deepEqual(await keysOf(await open()), ['a']);
    });

    it('runs queries that are made together in order, and gives each its own rows', async () => {
      const counts = await database.transaction((t) => {
        const count = () => t.query<{ rows: number }>('SELECT count(*) AS rows FROM rows');
        return Promise.all(['a', 'b', 'c'].map((key) => (t.write(INSERT, key), count())));
      });
      assert.deepEqual(counts.flat(), [{ rows: 1 }, { rows: 2 }, { rows: 3 }]);
    });

    it('sends nothing of a query that is still waiting when its transaction fails', async () => {
      const failing = database.transaction((t) => {
        t.query(`${INSERT} RETURNING key`, 'a').catch(() => {});
        throw new Error('given up');
      });
      assert.deepEqual(await outcomes([failing, insert(database, 'b')]), ['given up', 'ok']);
      assert.deepEqual(await keysOf(database), ['b']);
    });

    it('refuses a transaction that is used after its end', async () => {
      const ended = await database.transaction(async (t) => t);
      assert.throws(() => ended.write(INSERT, 'late'), { reason: 'INTERNAL' });
    });

    it('[H15] loses no update under FOR UPDATE, across replicas', async () => {
      await insert(database, 'a');
      const replicas = [database, await open()];
      const increment = async (t: Transaction) => {
        const [{ count }] = await t.query<{ count: number }>('SELECT count FROM rows WHERE key = ? FOR UPDATE', 'a');
        t.write('UPDATE rows SET count = ? WHERE key = ?', count + 1, 'a');
        return count;
      };
      const seen = await Promise.all(Array.from({ length: 64 }, (_, n) => replicas[n % 2].transaction(increment)));
      assert.equal(new Set(seen).size, 64);
    });

    it('refuses callers past the bound of its queue, and serves the others', async () => {
      const results = await outcomes(Array.from({ length: 4200 }, () => database.transaction(async () => {})));
      assert.equal(results[0], 'ok');
      assert.equal(results.at(-1), 'OVERLOADED');
      await insert(database, 'after');
    });

    it('runs each migration once when replicas start together', async () => {
      const step = {
        sqlite: `INSERT INTO rows VALUES ('one', 0, x'')`,
        postgres: `INSERT INTO rows VALUES ('one', 0)`,
      };
      for (const where of [config, await fresh()]) {
        const replicas = await Promise.all(Array.from({ length: 4 }, () => open(withStep(step), where)));
        assert.deepEqual(await keysOf(replicas[3]), ['one']);
      }
    });

    it('keeps nothing of a failed migration', async () => {
      await assert.rejects(open(withStep(`INSERT INTO rows VALUES ('half', 0, NULL)`, 'DROP TABLE absent')));
      assert.deepEqual(await keysOf(await open()), []);
    });

    it('refuses a database from a newer release', async () => {
      await open(withStep('ALTER TABLE rows ADD COLUMN note TEXT'));
      await assert.rejects(open(), { name: 'UsageError', message: /newer release/ });
    });

    it('is unavailable once closed', async () => {
      await database.close();
      assert.deepEqual(await outcomes([keysOf(database), insert(database, 'a')]), Array(2).fill('STORE_UNAVAILABLE'));
    });
  });
}
