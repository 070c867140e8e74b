import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Database } from '../../src/database/database.js';
import { openSqlite } from '../../src/database/sqlite.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { databaseContract, insert, INSERT, keysOf, outcomes, SCHEMA } from './contract.js';

const freshPath = () => join(scratchFolder('sqlite'), 'new folder', 'test.db');

/** Runs `body` in a process of its own that has `database` open, after the shell command `setup`. */
function inProcess(path: string, body: string, setup = ':') {
  const script = `import { openSqlite } from '${new URL('../../src/database/sqlite.ts', import.meta.url).href}';
    const database = await openSqlite(${JSON.stringify(path)}, ${JSON.stringify(SCHEMA)});
    const insert = (key, data = null) => database.query('INSERT INTO rows VALUES (?, 0, ?)', key, data);
    ${body}`;
  const node = [process.execPath, '--import=tsx', '--input-type=module', '-e', script];
  return spawn('sh', ['-c', `${setup}; exec "$@"`, 'sh', ...node], { stdio: ['ignore', 'pipe', 'inherit'] });
}

describe('SQLite engine', () => {
  databaseContract(async () => ({ sqlite: freshPath() }));

  let path: string;
  let database: Database;
  let now: number;
  beforeEach(async () => (database = await openSqlite((path = freshPath()), SCHEMA, { clock: () => now })));
  afterEach(() => database.close());

  it('takes authority time from the given clock', async () => {
    for (now of [5, 1_800_000_000_000])
      assert.deepEqual(await database.query('SELECT authority_ms() AS now'), [{ now }]);
  });

  it('is durable on every open, and private', async () => {
    await database.close();
    database = await openSqlite(path, SCHEMA);
    await insert(database, 'a');
    assert.deepEqual(await database.query('SELECT * FROM pragma_synchronous, pragma_journal_mode'), [
      { synchronous: 2, journal_mode: 'wal' },
    ]);
    for (const file of [path, `${path}-wal`]) assert.equal(statSync(file).mode & 0o777, 0o600);
  });

  it('names a file that is not a database, and leaves it alone', async () => {
    const notes = join(scratchFolder('sqlite'), 'notes.txt');
    writeFileSync(notes, 'some notes');
    await assert.rejects(openSqlite(notes, SCHEMA), {
      name: 'UsageError',
      message: /notes.txt: file is not a database/,
    });
    assert.equal(readFileSync(notes, 'utf8'), 'some notes');
  });

  it('shares commits between transactions that arrive together', async () => {
    const before = statSync(`${path}-wal`).size;
    await Promise.all(Array.from({ length: 100 }, (_, n) => insert(database, `k${n}`)));
    // Each commit adds at least one page to the log.
    assert.ok(statSync(`${path}-wal`).size - before < 50 * 4096);
  });

  it('leaves no copy of a deleted value in its files', async () => {
    const key = randomBytes(32);
    const onDisk = () => [path, `${path}-wal`].some((file) => readFileSync(file).includes(key));
    await eventually(() => assert.equal(statSync(`${path}-wal`).size, 0));
    await database.query('INSERT INTO rows VALUES (?, 0, ?)', 'a', Buffer.concat(Array(500).fill(key)));
    assert.ok(onDisk());
    await database.query('DELETE FROM rows');
    database.eraseHistory();
    await eventually(() => assert.equal(statSync(`${path}-wal`).size, 0));
    assert.ok(!onDisk());
  });

  it('acknowledges exactly what it kept when it fills up in the middle of a group', async () => {
    await database.transaction((t) => t.query('PRAGMA max_page_count = 20'));
    const large = () =>
      database.transaction(async (t) => {
        t.write('INSERT INTO rows VALUES (?, 0, ?)', 'large', Buffer.alloc(200_000));
        t.write(INSERT, 'straggler');
      });
    const [first, second, third] = await outcomes([insert(database, 'a'), large(), insert(database, 'b')]);
    assert.deepEqual([second, third], ['STORE_UNAVAILABLE', 'ok']);
    assert.deepEqual(await keysOf(database), first === 'ok' ? ['a', 'b'] : ['b']);
    await database.transaction((t) => t.query('PRAGMA max_page_count = 1000'));
    await large();
  });

  it('fails a commit that the disk refuses, and goes on', async () => {
    const body = `await insert('large', Buffer.alloc(1_500_000)).catch((error) => console.log(error.reason));
      await insert('small');`;
    assert.equal(await text(inProcess(path, body, 'ulimit -f 1024').stdout), 'STORE_UNAVAILABLE\n');
    assert.deepEqual(await keysOf(database), ['small']);
  });

  it('keeps every acknowledged write of processes that share a new file and are killed', async () => {
    const shared = freshPath();
    const acknowledged = await Promise.all(
      ['p', 'q'].map(async (name) => {
        const body = `for (let n = 0; n < 5000; n++) await insert('${name}' + n).then(() => console.log('${name}' + n));`;
        const writer = inProcess(shared, body);
        let output = '';
        writer.stdout.on('data', (chunk) => (output += chunk).length > 200 && writer.kill('SIGKILL'));
        await once(writer, 'close');
        assert.ok(output.length > 200);
        return output.trim().split('\n');
      }),
    );
    await database.close();
    const kept = await keysOf((database = await openSqlite(shared, SCHEMA)));
    assert.deepEqual(
      acknowledged.flat().filter((key) => !kept.includes(key)),
      [],
    );
  });

  it('gives up on work that stalls, and serves the next', async () => {
    const stalled = database.transaction((t) => new Promise(() => t.write(INSERT, 'stalled')));
    assert.deepEqual(await outcomes([stalled, insert(database, 'next')]), ['STORE_UNAVAILABLE', 'ok']);
    assert.deepEqual(await keysOf(database), ['next']);
  });
});
