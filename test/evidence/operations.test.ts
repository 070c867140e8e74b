import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { verifyEvidence } from '../../src/evidence/index.js';
import { requireProgram } from '../support/programs.js';
import { eventually } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';
import { postgresEngine, sqliteEngine } from './engines.js';
import { codesOf, payloadOf, phaselock, startStory, type Story } from './story.js';

const until = (holds: () => unknown) => eventually(async () => assert.ok(await holds(), String(holds)), 90_000);
const linesOf = (file: string) => (existsSync(file) ? readFileSync(file, 'utf8').split('\n').slice(0, -1) : []);

for (const [name, startEngine] of Object.entries({ SQLite: sqliteEngine, PostgreSQL: postgresEngine })) {
  describe(`evidence, retention and restore on ${name}`, function () {
    this.timeout(240_000);
    let engine: any;
    let story: Story;
    const followers: ReturnType<typeof spawn>[] = [];

    before(async function () {
      if (name === 'PostgreSQL') await requireProgram(this, 'postgres');
      engine = await startEngine();
      story = await startStory({
        replicas: { broker: engine.brokers },
        broker: { database: engine.database('broker') },
        gateway: { database: engine.database('gateway') },
      });
    });
    after(async () => {
      for (const follower of followers) follower.kill('SIGKILL');
      await story?.stop();
      await engine?.stop();
    });

    const path = (file: string) => story.installation.path(file);
    const count = async (table: string, owner = 'broker') =>
      Number((await engine.sql(owner, `SELECT count(*) AS n FROM ${table}`))[0].n);
    const ship = (file: string, ...more: string[]) =>
      phaselock('evidence', 'export', ...story.connection, '--out', path(file), ...more);
    async function verify(...files: string[]) {
      const { code, stdout } = await phaselock(
        'evidence',
        'verify',
        ...files.map(path),
        '--trust',
        story.trust,
        '--json',
      );
      return { code, ...JSON.parse(stdout) };
    }
    function operate(command: string, owner: 'broker' | 'gateway', role: string, ...more: string[]) {
      const database = `database=${JSON.stringify(engine.database(owner, role))}`;
      return phaselock(command, owner, '--config', story[`${owner}s`][0].configFile, '--set', database, ...more);
    }
    const retain = (age: string, folder = 'archives') =>
      operate('retention', 'broker', 'retention', '--older-than', age, '--archive', path(folder));
    const archives = () => readdirSync(path('archives')).map((file) => `archives/${file}`);
    const payments = () => story.requests.filter((request) => request.startsWith('POST')).length;
    const reasonOf = (call: Promise<unknown>) =>
      call.then(
        () => 'none',
        (error) => error.reason,
      );

    it('covers every event once while tasks and exports race', async () => {
      let working = true;
      const exporters = [1, 2, 3].map(async () => {
        while (working) assert.deepEqual((await verifyEvidence(await story.exported(), story.keys)).findings, []);
      });
      const work = Promise.all([1, 2, 3, 4].map(() => story.wholeTask())).finally(() => (working = false));
      await Promise.all([work, ...exporters]);
      const report = await verifyEvidence(await story.exported(), story.keys);
      assert.deepEqual([report.status, report.tasks, report.events], ['PASS', 4, await count('evidence')]);
    });

    it('splits many chains over checkpoints, and a long chain over pages', async () => {
      const opened = await Promise.all(Array.from({ length: 250 }, () => story.openTask()));
      for (let round = 0; round < 21; round++) {
        await Promise.all(Array.from({ length: 100 }, () => story.orchestrator.reissueTicket(opened[0].name)));
      }
      const lines = await story.exported();
      const report = await verifyEvidence(lines, story.keys);
      assert.deepEqual([report.status, report.tasks, report.events], ['PASS', 254, await count('evidence')]);
      assert.ok(lines.every((line) => !payloadOf(line).chains?.[200]));
      assert.equal((await verifyEvidence(await story.exported(opened[0].name.task), story.keys)).events, 2102);
    });

    it('follows through a broker restart, makes checkpoints unasked, and stops cleanly', async () => {
      const { session } = await story.wholeTask();
      await until(() => count(`coverage WHERE session = '${session}'`));
      const args = ['evidence', 'export', ...story.connection, '--follow', '--out', path('followed')];
      const follower = spawn(process.execPath, [PHASELOCK, ...args], { stdio: 'ignore' });
      followers.push(follower);
      const caughtUp = async () => {
        const lines = linesOf(path('followed'));
        const events = lines.filter((line) => line.startsWith('{"event"'));
        return lines.at(-1)?.startsWith('{"seal"') && events.length === (await count('evidence'));
      };
      await until(caughtUp);
      await story.brokers[0].kill('SIGTERM');
      await story.brokers[0].start();
      await until(async () => (await reasonOf(story.wholeTask())) === 'none');
      await until(caughtUp);
      follower.kill('SIGTERM');
      assert.deepEqual(await once(follower, 'exit'), [0, null]);
      assert.equal((await verify('followed')).code, 0);
    });

    if (name === 'SQLite') {
      it('resumes a file wherever it was cut, and leaves any other file alone', async () => {
        const whole = readFileSync(path('followed'), 'utf8');
        const middle = whole.indexOf('\n', whole.length / 2);
        const unsealed = (file: string) => linesOf(path(file)).filter((line) => !line.startsWith('{"seal"'));
        for (const kept of [whole.slice(0, 5), whole.slice(0, middle), `${whole.slice(0, middle + 99)}\0\0`]) {
          writeFileSync(path('cut'), kept);
          assert.equal((await ship('cut')).code, 0);
          assert.deepEqual(unsealed('cut'), unsealed('followed'));
        }
        writeFileSync(path('notes'), 'my notes');
        assert.match((await ship('notes')).stderr, /something other than evidence/);
        assert.equal(readFileSync(path('notes'), 'utf8'), 'my notes');
        assert.match((await ship('cut', '--tenant', 'other')).stderr, /evidence of tenant "acme"/);
      });

      it('prints an export that verifies as an editor saved it, and exits by the verdict', async () => {
        const { name } = await story.wholeTask();
        const { stdout } = await phaselock('evidence', 'export', ...story.connection, '--task', name.task);
        const saved = {
          crlf: `\uFEFF${stdout.replaceAll('\n', '\r\n')}`,
          short: stdout.slice(0, -50),
          utf16: Buffer.from(stdout, 'utf16le'),
        };
        for (const [file, content] of Object.entries(saved)) writeFileSync(path(file), content);
        const reports = await Promise.all(Object.keys(saved).map((file) => verify(file)));
        assert.deepEqual(
          reports.map(({ code }) => code),
          [0, 3, 2],
        );
        assert.deepEqual(reports[0].scopes, [name]);
        assert.match(reports[2].findings[0].message, /UTF-8/);
        assert.match(
          (await phaselock('evidence', 'verify', path('absent'), '--trust', story.trust)).stderr,
          /cannot read/,
        );
      });

      it('takes a revoked key only when told to', async () => {
        const { keys } = JSON.parse(readFileSync(story.trust, 'utf8'));
        const signers = keys.filter(({ purpose }) => purpose.endsWith('-signing'));
        for (const key of signers) key.status = 'revoked';
        writeFileSync(path('rotated'), JSON.stringify({ keys }));
        const check = (...more: string[]) =>
          phaselock('evidence', 'verify', path('crlf'), '--trust', path('rotated'), ...more);
        assert.match((await check()).stdout, /EDITED.*its key is revoked/);
        assert.equal((await check('--accept-revoked', signers.map(({ kid }) => kid).join())).code, 0);
        assert.match((await check('--accept-revoked', 'other')).stderr, /has no key "other"/);
      });
    } else {
      it('[H6, H24] refuses each role what it must not do', async () => {
        const appendOnly = ['evidence', 'checkpoints'].flatMap((table) => [
          `UPDATE ${table} SET jws = ''`,
          `TRUNCATE ${table}`,
        ]);
        const forbidden = {
          'broker broker': [
            ...appendOnly,
            ...['evidence', 'checkpoints', 'handles', 'consumed_tokens', 'tasks', 'restores'].map(
              (table) => `DELETE FROM ${table}`,
            ),
            'UPDATE handles SET expires_at = 0',
            'UPDATE archived SET checkpoint = 0',
            'DROP TABLE evidence',
            'CREATE TABLE other (id int)',
          ],
          'broker gateway': ['SELECT 1 FROM phaselock_gateway.gateway_journal'],
          'gateway gateway': ['DELETE FROM gateway_journal', 'SELECT 1 FROM phaselock_broker.handles'],
          'retention broker': [...appendOnly, "UPDATE handles SET state = 'ACTIVE'", 'SELECT 1 FROM sealed_values'],
        };
        for (const [who, statements] of Object.entries(forbidden)) {
          for (const sql of statements)
            await assert.rejects(engine.sqlAs(...who.split(' '), sql), { code: '42501' }, sql);
        }
      });
    }

    it('removes nothing that is recent, or that it could not archive and verify', async () => {
      const before = await count('evidence');
      assert.equal((await retain('1d')).code, 0);
      writeFileSync(path('blocked'), '');
      assert.match((await retain('0s', 'blocked')).stderr, /nothing of the tenant's was removed/);
      const change = (to: string) =>
        engine.sql('broker', `UPDATE evidence SET jws = ${to} WHERE seq = 7 RETURNING seq`);
      await change("'x' || jws");
      assert.match((await retain('0s')).stderr, /does not verify: EDITED/);
      await change('substr(jws, 2)');
      assert.deepEqual([await count('evidence'), await count('archived'), archives()], [before, 0, []]);
    });

    it('archives and removes closed tasks, while open ones and the follower go on', async () => {
      const [spent, open] = [await story.wholeTask(), await story.research()];
      for (const version of [2, 3, 4]) {
        await story.publish(story.policy.replace('version: 1', `version: ${version}`));
        await until(async () => (await count('policies')) === version);
      }
      await ship('followed');
      writeFileSync(path('lagging'), `${linesOf(path('followed')).slice(0, 2)[0]}\n`);
      const retained = await retain('0s');
      assert.equal(retained.code, 0, retained.stderr);
      assert.deepEqual(
        [await count('tasks WHERE closed_at IS NOT NULL'), await count('checkpoints'), await count('policies')],
        [0, 1, 3],
      );
      for (const table of ['evidence', 'handles', 'calls', 'consumed_tokens', 'coverage']) {
        assert.equal(await count(`${table} WHERE session NOT IN (SELECT session FROM tasks)`), 0, table);
      }

      const paid = payments();
      assert.equal(await reasonOf(spent.agent.invoke(spent.paying)), 'TASK_UNKNOWN');
      await story.move(open, 'pay');
      assert.equal(await reasonOf(open.agent.invoke(spent.paying)), 'HANDLE_UNKNOWN');
      assert.equal(payments(), paid);
      await open.agent.close();

      await Promise.all([ship('followed'), ship('after')]);
      assert.match((await ship('lagging')).stderr, /retention has archived/);
      const alone = await verify('after');
      assert.deepEqual([alone.code, codesOf(alone)], [3, ['ARCHIVED']]);
      assert.equal((await retain('0s')).code, 0);
      assert.equal(await count(`tasks WHERE session = '${open.session}'`), 0);
      await ship('empty');
      const { events } = await verify('followed');
      for (const file of ['after', 'lagging', 'empty', 'followed']) {
        const report = await verify(file, ...archives().reverse());
        assert.deepEqual([report.findings, report.events], [[], events], file);
      }
    });

    it("purges the gateway's journal", async () => {
      assert.ok((await count('gateway_journal', 'gateway')) > 0);
      assert.equal((await operate('retention', 'gateway', 'retention', '--older-than', '0s')).code, 0);
      assert.equal(await count('gateway_journal', 'gateway'), 0);
    });

    it('[H15, T2] revives no handle, token or key from a restored backup, and names the fork', async () => {
      const [payer, mover] = [await story.research(), await story.research()];
      await story.move(payer, 'pay');
      const paying = await story.payment(payer);
      const token = await story.orchestrator.issueTransition({ ...mover.name, toPhase: 'pay' });
      await engine.backUp();
      await payer.agent.invoke(paying);
      await mover.agent.apply(token);
      const lost = await story.wholeTask();
      await ship('followed');

      const daemons = [...story.brokers, ...story.gateways];
      const stop = () => Promise.all(daemons.map((daemon) => daemon.kill('SIGTERM')));
      async function start() {
        await Promise.all(daemons.map((daemon) => daemon.start()));
        await until(async () => (await reasonOf(payer.agent.describe())) !== 'BROKER_UNAVAILABLE');
      }
      await stop();
      await engine.putBack();
      await start();
      assert.match((await ship('followed')).stderr, /EVIDENCE_FORKED.*phaselock restore/);
      await stop();

      assert.match((await operate('restore', 'broker', 'broker')).stderr, /add --yes/);
      const restoredAt = Date.now();
      const restored = await operate('restore', 'broker', 'broker', '--yes');
      assert.ok(restored.stdout.includes(JSON.stringify(payer.name)), restored.stderr);
      assert.equal((await operate('restore', 'gateway', 'gateway', '--yes')).code, 0);
      assert.equal(await count(`gateway_horizon WHERE horizon >= ${restoredAt}`, 'gateway'), 1);
      assert.equal(await count(`tasks WHERE closed_at IS NULL OR state LIKE '%"box"%'`), 0);
      assert.deepEqual([await count("handles WHERE state = 'ACTIVE'"), await count('sealed_values')], [0, 0]);
      await start();

      const paid = payments();
      assert.equal(await reasonOf(payer.agent.invoke(paying)), 'TASK_CLOSED');
      assert.equal(await reasonOf(mover.agent.export()), 'TASK_CLOSED');
      assert.equal((await mover.agent.apply(token)).result.verdict.reason, 'TASK_CLOSED');
      assert.equal(await reasonOf(lost.agent.invoke(lost.paying)), 'TASK_UNKNOWN');
      assert.equal(payments(), paid);
      await story.wholeTask();

      assert.match((await ship('followed')).stderr, /the evidence forks at checkpoint/);
      await ship('restored');
      for (const files of [['followed'], ['restored', ...archives()]]) {
        const report = await verify(...files);
        assert.deepEqual([report.code, codesOf(report)], [3, ['RESTORED']], JSON.stringify(report.findings.at(-1)));
        assert.equal(
          report.findings.some(({ message }) => message.includes('forks')),
          files.length === 1,
        );
      }
    });
  });
}
