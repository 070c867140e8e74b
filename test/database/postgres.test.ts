import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Database } from '../../src/database/database.js';
import { databaseConfig, migrateDatabase, openDatabase } from '../../src/database/open.js';
import { startPostgres, type TestPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { serverCertificate } from '../support/server-certificate.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { startTcpProxy } from '../support/tcp-proxy.js';
import { databaseContract, insert, INSERT, keysOf, SCHEMA, withStep } from './contract.js';

const configure = (url: string, more = {}) => databaseConfig.parse({ postgres: { url, timeoutMs: 30_000, ...more } });
const withPart = (url: string, parts: Partial<URL>) => Object.assign(new URL(url), parts).href;

describe('PostgreSQL engine', () => {
  let server: TestPostgres;
  before(async function () {
    await requireProgram(this, 'postgres');
    server = await startPostgres({ tls: true, settings: { synchronous_commit: 'off' } });
  });
  after(() => server?.stop());

  // A locale that sorts unlike bytes.
  const ENGLISH = `TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'`;
  databaseContract(async () => configure(await server.createDatabase(ENGLISH), { caFile: server.caFile }));

  describe('against its server', () => {
    let url: string;
    let proxy: Awaited<ReturnType<typeof startTcpProxy>>;
    const opened: Database[] = [];
    async function open(where = url, more = {}, schema = SCHEMA) {
      opened.unshift(await openDatabase(configure(where, more), schema));
      return opened[0];
    }
    const openThroughProxy = (more = {}) => open(withPart(url, { port: String(proxy.port) }), more);
    beforeEach(async () => ([url, proxy] = [await server.createDatabase(), await startTcpProxy(server.port)]));
    afterEach(async () => {
      await Promise.all(opened.splice(0).map((database) => database.close()));
      await proxy.stop();
    });

    it('commits durably on a server that by default does not', async () => {
      const sql = `SELECT current_setting('synchronous_commit') AS setting`;
      assert.deepEqual(await server.sql(sql), [{ setting: 'off' }]);
      assert.deepEqual(await (await open()).transaction((t) => t.query(sql)), [{ setting: 'on' }]);
    });

    it('takes one round trip for each query, and one for the writes and the commit', async () => {
      const database = await openThroughProxy();
      await keysOf(database);
      const before = proxy.roundTrips;
      await database.transaction(async (t) => {
        t.write(INSERT, 'a');
        await t.query('SELECT * FROM rows FOR UPDATE');
        for (const key of 'bcd') t.write(INSERT, key);
      });
      assert.equal(proxy.roundTrips - before, 2);
    });

    for (const loss of ['cut', 'hang'] as const) {
      it(`[T27] reports a commit whose reply is lost (${loss}) as unavailable, and does not repeat it`, async () => {
        const observer = await open();
        const database = await openThroughProxy({ timeoutMs: 2000 });
        void proxy.loseReply(loss, 'unanswered');
        await assert.rejects(insert(database, 'unanswered'), { reason: 'STORE_UNAVAILABLE' });
        await eventually(async () => assert.deepEqual(await keysOf(observer), ['unanswered']));
        await eventually(() => insert(database, 'next'));
      });
    }

    it('ends a statement that runs too long', async () => {
      await open();
      const database = await open(url, { timeoutMs: 1500 });
      await assert.rejects(database.query('SELECT pg_sleep(50)'), { reason: 'STORE_UNAVAILABLE' });
    });

    it('outlives a crash of the server, also in the middle of a transaction', async () => {
      const database = await open();
      await Promise.all(['a', 'b'].map((key) => insert(database, key)));
      const interrupted = database.transaction(async (t) => {
        await t.query(INSERT, 'interrupted');
        await server.kill();
      });
      await assert.rejects(interrupted, { reason: 'STORE_UNAVAILABLE' });
      await assert.rejects(keysOf(database), { reason: 'STORE_UNAVAILABLE' });
      await assert.rejects(open(), { name: 'UsageError', message: /ECONNREFUSED/ });
      await server.restart();
      assert.deepEqual(await keysOf(database), ['a', 'b']);
    });

    it('keeps the tables of different parts apart', async () => {
      const [one, other] = await Promise.all([open(), open(url, {}, { ...SCHEMA, name: 'other' })]);
      await insert(one, 'a');
      assert.deepEqual(await keysOf(other), []);
    });

    it('only checks the schema when told not to migrate', async () => {
      const says = { name: 'UsageError', message: /phaselock migrate/ };
      await assert.rejects(open(url, { migrate: false }), says);
      await migrateDatabase(configure(url, { migrate: false }), SCHEMA);
      await open(url, { migrate: false });
      await assert.rejects(open(url, { migrate: false }, withStep('DROP TABLE rows')), says);
    });

    it('works under a role that may not migrate, and follows its password file', async () => {
      const passwordFile = join(scratchFolder('password'), 'password');
      writeFileSync(passwordFile, '\ufeffp@ss wörd\r\n');
      await server.sql(`CREATE ROLE limited LOGIN PASSWORD 'p@ss wörd'`);
      const limited = withPart(url, { username: 'limited', password: '' });
      await assert.rejects(open(limited, { passwordFile }), { message: /phaselock migrate/ });
      await migrateDatabase(configure(url), SCHEMA);
      await server.sql('GRANT USAGE ON SCHEMA phaselock_test TO limited', url);
      await server.sql('GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA phaselock_test TO limited', url);
      const database = await open(limited, { passwordFile });
      await assert.rejects(open(limited, { passwordFile }, withStep('DROP TABLE rows')), {
        message: /phaselock migrate/,
      });

      await server.sql(`ALTER ROLE limited PASSWORD 'next'`);
      await server.sql(`SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE usename = 'limited'`);
      await assert.rejects(insert(database, 'a'), { reason: 'STORE_UNAVAILABLE' });
      writeFileSync(passwordFile, 'next');
      await eventually(() => insert(database, 'a'));
    });

    it("verifies the server's certificate and name", async () => {
      await assert.rejects(open(`${url}?sslmode=require`), { message: /self-signed/ });
      await assert.rejects(open(url, { caFile: (await serverCertificate()).cert }), { message: /self-signed/ });
      await assert.rejects(open(withPart(url, { hostname: 'localhost' }), { caFile: server.caFile }), /does not match/);
    });

    it('uses TLS beyond loopback unless told that it is unsafe not to', async () => {
      // This address is not loopback, yet leads to the same server.
      const beyond = withPart(url, { hostname: '0.0.0.0' });
      await assert.rejects(open(beyond), { message: /self-signed/ });
      await open(beyond, { unsafePlaintext: true });
    });
  });
});

describe('PostgreSQL settings', () => {
  for (const [url, message] of [
    ['postgres://u:planted@db.invalid/x?sslmode=disable', /unsafePlaintext/],
    ['postgres://u:planted@db.invalid/x?sslmode=prefer', /verify-full or disable/],
    ['postgres://u:planted@localhost/x?host=db.invalid', /no parameter but sslmode/],
    ['postgres://u:planted#@localhost/x', /percent-encoded/],
    ['mysql://u:planted@localhost/x', /must be postgres:/],
  ] as const) {
    it(`refuses ${url} without repeating it`, () => {
      const { error } = databaseConfig.safeParse({ postgres: { url } });
      assert.match(error!.issues[0].message, message);
      assert.doesNotMatch(error!.message, /planted/);
    });
  }
});
