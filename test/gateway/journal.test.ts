import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fail } from '../../src/core/errors.js';
import type { Database } from '../../src/database/database.js';
import { databaseConfig, openDatabase } from '../../src/database/open.js';
import { blankOldResults, markJournalRestored, purgeJournal, RESULT_LIFETIME_MS } from '../../src/gateway/retention.js';
import { GATEWAY_SCHEMA } from '../../src/gateway/schema.js';
import { startPostgres, type TestPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { scratchFolder } from '../support/server-process.js';
import { replica, reserve } from './harness.js';
import { useTools } from './tool-server.js';

for (const engine of ['SQLite', 'PostgreSQL']) {
  describe(`gateway: journal on ${engine}`, () => {
    let postgres: TestPostgres | undefined;
    let first: ReturnType<typeof replica>;
    let second: ReturnType<typeof replica>;
    before(async function () {
      if (engine === 'SQLite') return;
      await requireProgram(this, 'postgres');
      postgres = await startPostgres();
    });
    after(() => postgres?.stop());
    beforeEach(async () => {
      const config = databaseConfig.parse(
        postgres
          ? { postgres: { url: await postgres.createDatabase() } }
          : { sqlite: join(scratchFolder('journal'), 'journal.db') },
      );
      first = replica(await openDatabase(config, GATEWAY_SCHEMA));
      // SQLite serves one process, so there the two share a connection.
      second = replica(postgres ? await openDatabase(config, GATEWAY_SCHEMA) : first.database);
    });
    afterEach(async () => {
      await Promise.all([first.egress.close(), second.egress.close()]);
      for (const database of new Set([first.database, second.database])) await database.close();
    });
    const tool = useTools();
    const change = (sql: string) => first.database.transaction(async (transaction) => transaction.write(sql));

    /** A tool that answers when the test says so. */
    async function heldTool() {
      let answer: (() => void) | undefined;
      const served = await tool((_, response) => (answer = () => response.end('late')));
      const reached = async () => {
        while (!answer) await sleep(5);
        return answer;
      };
      return { ...served, reached };
    }

    it('[H17] lets 64 concurrent requests through two gateways reach the tool once', async () => {
      const { url, seen } = await tool((_, response) => response.end('paid'));
      const request = reserve({ url });
      const results = await Promise.allSettled(
        Array.from({ length: 64 }, (_, index) => (index % 2 ? first : second).execute(request)),
      );
      const recorded = await second.execute(request);
      assert.deepEqual([seen.length, recorded.outcome, recorded.reply.body], [1, 'SUCCEEDED', 'paid']);
      for (const result of results) {
        if (result.status === 'fulfilled') assert.deepEqual(result.value, recorded);
        else assert.equal(result.reason.reason, 'CALL_IN_PROGRESS');
      }
    });

    it('[H17] has committed the row by the time that the tool is called', async () => {
      const { url, reached } = await heldTool();
      const request = reserve({ url });
      const running = first.execute(request);
      const answer = await reached();
      await assert.rejects(second.query(request), { reason: 'CALL_IN_PROGRESS' });
      answer();
      await running;
    });

    it('gives the recorded reply and captures only for the call key, and only for a time', async () => {
      const { url } = await tool((_, response) => response.end('{"token":"temporary-1"}'));
      const request = reserve({ url, result: { capture: { '/token': 'session' } } });
      const result = await first.execute(request);
      const receiptAlone = { ...result, reply: undefined, captured: {} };
      await blankOldResults(first.database);
      assert.deepEqual(await second.query(request), result);
      for (const callKey of [Buffer.alloc(0), randomBytes(32)]) {
        assert.deepEqual(await second.query({ ...request, callKey }), receiptAlone);
      }
      await change(`UPDATE gateway_journal SET deadline = authority_ms() - ${RESULT_LIFETIME_MS + 1}`);
      await blankOldResults(first.database);
      assert.deepEqual(await second.execute(request), receiptAlone);
    });

    it('[H25] either runs or bars a reservation that is queried as it arrives, and says which', async () => {
      const { url, seen } = await tool();
      const barred = reserve({ url });
      const { outcome, receipt } = await first.query(barred);
      assert.deepEqual([outcome, (await second.execute(barred)).receipt], ['NOT_EXECUTED', receipt]);
      let executed = 0;
      for (let round = 0; round < 20; round++) {
        const request = reserve({ url });
        await Promise.allSettled([first.execute(request), sleep(round % 3).then(() => second.query(request))]);
        if ((await second.query(request)).outcome !== 'NOT_EXECUTED') executed++;
      }
      assert.equal(seen.length, executed);
    });

    it('[H25] calls an overdue call unknown, until its real outcome comes', async () => {
      const { url, seen, reached } = await heldTool();
      const request = reserve({ url });
      const running = first.execute(request);
      const answer = await reached();
      await change('UPDATE gateway_journal SET deadline = authority_ms()');
      const overdue = await second.query(request);
      assert.deepEqual([overdue.outcome, overdue.cause], ['UNKNOWN', 'OUTCOME_UNKNOWN']);
      assert.equal((await second.execute(request)).receipt, overdue.receipt);
      answer();
      const real = await running;
      assert.deepEqual([await second.query(request), real.reply.body, seen.length], [real, 'late', 1]);
    });

    it('vouches for nothing from before it was created, purged or restored', async () => {
      const { url, seen } = await tool();
      const old = () => reserve({ url, event: { time: Date.now() - 600_000 } });
      assert.equal((await first.query(old())).outcome, 'UNKNOWN');
      assert.equal((await first.execute(old())).outcome, 'UNKNOWN');

      const purged = reserve({ url });
      await first.execute(purged);
      assert.equal(await purgeJournal(first.database, 300_000), 2);
      assert.equal((await second.query(purged)).outcome, 'SUCCEEDED');
      await sleep(5);
      assert.equal(await purgeJournal(first.database, 0), 1);
      await purgeJournal(first.database, 300_000);
      assert.equal((await second.execute(purged)).outcome, 'UNKNOWN');

      const lost = reserve({ url });
      await first.execute(lost);
      await change('DELETE FROM gateway_journal');
      await markJournalRestored(first.database);
      assert.equal((await second.execute(lost)).outcome, 'UNKNOWN');
      assert.equal(seen.length, 2);
      await sleep(5);
      assert.equal((await first.call({ url })).outcome, 'SUCCEEDED');
    });

    it('does not purge a call that is running', async () => {
      const { url, reached } = await heldTool();
      const request = reserve({ url });
      const running = first.execute(request);
      const answer = await reached();
      await sleep(5);
      assert.equal(await purgeJournal(first.database, 0), 0);
      answer();
      assert.deepEqual(await running, await second.query(request));
    });

    for (const [step, commits, outcome, calls] of [
      [1, true, 'NOT_EXECUTED', 0],
      [2, false, 'SUCCEEDED', 1],
    ] as const) {
      it(`records ${outcome} once the database is back, after an outage at commit ${step}`, async () => {
        const { url, seen } = await tool();
        let count = 0;
        const flaky = replica({
          async transaction(work) {
            if (++count !== step) return first.database.transaction(work);
            if (commits) await first.database.transaction(work);
            return fail('STORE_UNAVAILABLE', 'the connection was lost');
          },
        } as Database);
        const request = reserve({ url });
        await assert.rejects(flaky.execute(request), { reason: 'STORE_UNAVAILABLE' });
        await flaky.journal.catchUp();
        await flaky.egress.close();
        assert.deepEqual([(await second.execute(request)).outcome, seen.length], [outcome, calls]);
      });
    }
  });
}
