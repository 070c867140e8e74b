import assert from 'node:assert/strict';
import Driver from 'better-sqlite3';
import { devId } from '../../src/cli/dev/installation.js';
import { generateKeyFiles } from '../../src/cli/keygen/files.js';
import { scratchFolder } from '../support/server-process.js';
import { startStack, type Stack } from '../support/stack.js';
import {
  IBAN,
  payWithUnknownOutcome,
  phaselock,
  research,
  SECRETS,
  series,
  starter,
  startPayments,
} from './support.js';

describe('phaselock task', () => {
  let stack: Stack, payments: any, env: NodeJS.ProcessEnv;
  before(async () => {
    payments = await startPayments();
    stack = await startStack({ policy: starter(payments.url), secrets: SECRETS, sidecar: { choreInterval: '200ms' } });
    const { cert, key, bundle } = stack.installation.identity('orchestrator');
    const broker = { PHASELOCK_BROKER: stack.brokers[0].address, PHASELOCK_BROKER_ID: devId('broker') };
    env = { ...broker, PHASELOCK_CERT: cert, PHASELOCK_KEY: key, PHASELOCK_BUNDLE: bundle, PHASELOCK_TENANT: 'acme' };
  });
  after(async () => {
    await stack?.stop();
    payments?.stop();
  });

  async function task(...args: string[]): Promise<string> {
    const { code, stdout, stderr } = await phaselock(['task', ...args], env);
    assert.equal(code, 0, stderr);
    return stdout;
  }
  async function fails(pattern: RegExp, ...args: string[]): Promise<void> {
    const { code, stdout, stderr } = await phaselock(['task', ...args], env);
    assert.equal(code, 1);
    assert.match(stdout + stderr, pattern);
  }
  const json = async (...args: string[]) => JSON.parse(await task(...args, '--json'));
  function inDatabase(file: string, sql: string): void {
    const database = new Driver(stack.installation.path('data', file));
    database.exec(sql).close();
  }

  it('prints tickets and tokens alone, and takes a task from open to close', async () => {
    const ticket = await task('open', 'whole', '--agent', devId('agent'), '--principal', 'alice');
    assert.match(ticket, /^[\w.-]+\n$/);
    const { agent } = await stack.openTask();
    const as = { ticket: (await task('ticket', 'whole')).trim() };
    await research(agent, as);

    await task('transition', 'whole', '--to', 'pay');
    assert.equal((await json('cancel', 'whole')).state, 'ACTIVE');
    const token = (await task('transition', 'whole', '--to', 'pay')).trim();
    assert.equal((await agent.apply({ token }, as)).result.phase, 'pay');
    assert.match(await task('describe', 'whole'), /^make-payment +ACTIVE +1 +payments +create_payment/m);
    assert.deepEqual((await json('revoke', 'whole', '--grant', 'make-payment')).grants, ['make-payment']);
    const reset = (await task('reset', 'whole', '--reason', 'start over', '--to', 'research')).trim();
    assert.equal((await agent.reset({ token: reset }, as)).result.epoch, 3);
    assert.match(await task('close', 'whole'), /is CLOSED/);

    const timeline = await task('show', 'whole');
    assert.match(
      timeline,
      /get_invoice SUCCEEDED[^]*cancelled[^]*-> pay passed; kept 1; removed 2, 3[^]*"start over"[^]*key destroyed/,
    );
    assert.ok(![IBAN, 'Pay invoice', token].some((planted) => timeline.includes(planted)));
  });

  it('shows what a waiting edge would do, and decides only the request that was shown', async () => {
    const { agent } = await stack.openTask({ task: "it's waiting" });
    await research(agent);
    await agent.requestEdge({ toPhase: 'pay', summary: 'It is for 12 EUR.' });
    const listing = await task('list', '--state', 'awaiting-approval');
    assert.match(listing, /this summary:\n +\| It is for 12 EUR\.\n/);
    assert.match(listing, /removes +2 items\n +takes away .*iban.*\n +grants +make-payment, payee/);
    const [, shown] = /approve --request (\d+) 'it'\\''s waiting'\n/.exec(listing) ?? assert.fail(listing);

    await task('deny', "it's waiting", '--reason', 'wrong payee');
    await agent.append({ entries: [{ user: { text: 'And to GB29NWBK60161331926819.' } }] });
    await agent.requestEdge({ toPhase: 'pay' });
    await fails(/NO_TRANSITION: request \d+ is not the one/, 'approve', "it's waiting", '--request', shown);
    await fails(/NO_TRANSITION/, 'approve', "it's waiting", '--to', 'report');
    assert.match(await task('approve', "it's waiting"), /Approved/);
    assert.equal((await agent.requestEdge({ toPhase: 'pay' })).result.phase, 'pay');
  });

  it('settles a call whose outcome is unknown', async () => {
    const { agent, name } = await stack.openTask({ task: 'unsure' });
    await research(agent);
    await agent.apply(await stack.orchestrator.issueTransition({ ...name, toPhase: 'pay' }));
    await payWithUnknownOutcome(agent);
    const [, call] = /^(\S+) +create_payment +UNKNOWN$/m.exec(await task('describe', 'unsure')) ?? assert.fail();
    const settled = await json('reconcile', 'unsure', '--call', call, '--outcome', 'not-executed');
    assert.deepEqual([settled.openCalls, settled.grants[0].usesLeft], [[], 1]);
  });

  it('waits for the end of a reconciliation, and reports it', async () => {
    const { agent, name } = await stack.openTask({ task: 'held' });
    await research(agent);
    const store = 'sidecar-0-contexts.db';
    inDatabase(
      store,
      `CREATE TRIGGER stray AFTER INSERT ON items WHEN new.id = 1
      BEGIN INSERT INTO items VALUES (new.scope, 999, new.box); END`,
    );
    await agent.apply(await stack.orchestrator.issueTransition({ ...name, toPhase: 'pay' }));
    assert.equal((await series(stack.brokers[0]))['tasks{state="quarantined"}'], 1);
    await fails(/did not pass \(READBACK_MISMATCH\).*\n.*QUARANTINED/, 'reconcile', 'held');
    inDatabase(store, 'DROP TRIGGER stray; DELETE FROM items WHERE id = 999');
    assert.match(await task('reconcile', 'held'), /passed.\n.*ACTIVE, in phase pay/);
  });

  it('pages through tasks and events, and keeps their text from acting on the terminal', async () => {
    // The broker refuses control characters, and takes these.
    const odd = '\u202e%s\u200b\u{e0041}';
    await Promise.all(Array.from({ length: 210 }, (_, n) => stack.openTask({ task: `many-${n}` })));
    const { name } = await stack.openTask({ task: `odd${odd}`, principal: odd });
    await stack.orchestrator.issueReset({ ...name, reason: odd });
    for (let n = 0; n < 110; n++) await stack.orchestrator.reissueTicket(name);

    const outputs = await Promise.all(
      ['list', 'describe', 'show', 'evidence'].flatMap((command) =>
        [[], ['--json']].map((flags) => task(command, ...(command === 'list' ? [] : [name.task]), ...flags)),
      ),
    );
    for (const output of outputs) assert.match(output, /^[ -~\n]+$/);
    const tasks = JSON.parse(outputs[1]);
    assert.equal(tasks.filter((each: any) => each.task.startsWith('many-')).length, 210);
    assert.equal(tasks.find((each: any) => each.task === name.task).principal, odd);
    assert.equal(outputs[6].trim().split('\n').length, 114);
  });

  it('says whether it checked signatures, and refuses foreign keys and a broken chain', async () => {
    const { name, session } = await stack.openTask({ task: 'chain' });
    await stack.orchestrator.reissueTicket(name);
    const trust = stack.installation.path('keys', 'trust.json');
    assert.match((await phaselock(['task', 'show', 'chain'], env)).stderr, /signatures NOT checked/);
    assert.match(
      (await phaselock(['task', 'show', 'chain', '--trust', trust], env)).stderr,
      /3 events: signatures and/,
    );
    const foreign = (await generateKeyFiles(scratchFolder('keys'))).trust;
    await fails(/RECEIPT_INVALID/, 'show', 'chain', '--trust', foreign);
    inDatabase('broker.db', `DELETE FROM evidence WHERE session = '${session}' AND seq = 2`);
    await fails(/chain is broken after event 1/, 'show', 'chain');
  });

  it('refuses unclear requests, and puts flags over variables', async () => {
    await stack.openTask({ task: 'plain' });
    await Promise.all([
      fails(/name the task/, 'close'),
      fails(/--grant NAME or --all/, 'revoke', 'plain'),
      fails(/must not be empty/, 'revoke', 'plain', '--grant', ''),
      fails(/go together/, 'reconcile', 'plain', '--outcome', 'failed'),
      fails(/not waiting for approval/, 'approve', 'plain'),
      fails(/--agent and --principal/, 'open'),
      fails(/TASK_UNKNOWN/, 'describe', 'plain', '--tenant', 'other'),
      fails(/BROKER_UNAVAILABLE.*not spiffe:\/\/dev.phaselock\/gateway/, 'list', '--broker-id', devId('gateway')),
    ]);
    assert.equal((await json('describe', 'plain')).grants[0].state, 'ACTIVE');
  });
});
