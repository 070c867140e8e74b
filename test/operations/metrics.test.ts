import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync, renameSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Registry } from 'prom-client';
import { clockOffset, Probes } from '../../src/telemetry/probes.js';
import { startPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { startRedis } from '../support/redis.js';
import { eventually } from '../support/server-process.js';
import { startStack, type Daemon, type Stack } from '../support/stack.js';
import { ALERT_CASES } from './alert-cases.js';
import {
  clockAhead,
  payWithUnknownOutcome,
  projectFile,
  research,
  SECRETS,
  series,
  starter,
  startPayments,
} from './support.js';

/** Waits until a scrape shows these series. One that is expected as undefined must be absent. */
const shows = (daemon: Daemon, expected: Record<string, number | undefined>) =>
  eventually(async () => {
    const actual = await series(daemon);
    assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, actual[name]])), expected);
  }, 20_000);

describe('metrics, with two brokers on PostgreSQL and two sidecars on Redis', () => {
  let stack: Stack, postgres: any, redis: any, payments: any, daemons: Daemon[];
  let atStart: string[];
  const scrapeAll = () => Promise.all(daemons.map((daemon) => daemon.metrics()));
  const bothShow = (expected: Record<string, number | undefined>) =>
    Promise.all(stack.brokers.map((broker) => shows(broker, expected)));
  const total = async (name: string) =>
    (await Promise.all(stack.brokers.map(series))).reduce((sum, each) => sum + each[name], 0);

  before(async function () {
    this.timeout(180_000);
    for (const program of ['postgres', 'redis-server']) await requireProgram(this, program);
    [postgres, redis, payments] = await Promise.all([startPostgres(), startRedis(), startPayments()]);
    stack = await startStack({
      policy: starter(payments.url),
      secrets: SECRETS,
      replicas: { broker: 2, sidecar: 2 },
      broker: { database: { postgres: { url: postgres.url } } },
      sidecar: (index) => ({ store: { redis: redis.config }, choreInterval: index === 0 ? '200ms' : '1h' }),
    });
    daemons = [...stack.sidecars, ...stack.brokers, ...stack.gateways];
    for (const broker of stack.brokers) await shows(broker, { 'dependency_up{dependency="database"}': 1 });
    atStart = await scrapeAll();
  });
  after(async () => {
    await stack?.stop();
    await Promise.all([postgres?.stop(), redis?.stop(), payments?.stop()]);
  });

  it('has from the start every series that an alert takes the increase of', () => {
    const counters = Object.values(ALERT_CASES).flatMap(({ fault }) => Object.keys(fault));
    for (const name of counters.filter((each) => /_total/.test(each) && !each.startsWith('rpc_calls'))) {
      assert.ok(atStart.join('').includes(`\nphaselock_${name} 0\n`), name);
    }
  });

  it('counts each thing once over the replicas, and reports the same tasks from both', async () => {
    const { agent, name } = await stack.openTask({ task: 'named-task' });
    const spent = await research(agent);
    // More than evidence records in a minute.
    for (let replay = 0; replay < 35; replay++)
      await assert.rejects(agent.invoke(spent), { reason: 'HANDLE_REPLAYED' });
    await agent.requestEdge({ toPhase: 'pay' });
    await bothShow({ 'tasks{state="awaiting_approval"}': 1, 'tasks{state="active"}': 0 });
    await stack.orchestrator.decideEdge({ ...name, approve: true });
    await bothShow({ 'tasks{state="awaiting_approval"}': 0, 'tasks{state="in_transition"}': 1 });
    await agent.requestEdge({ toPhase: 'pay' });
    await payWithUnknownOutcome(agent);
    await bothShow({ unknown_outcomes: 1, 'tasks{state="active"}': 1, policy_version: 1 });

    const expected = {
      handle_replays_total: 35,
      demotions_total: 1,
      'transitions_total{stage="approved"}': 1,
      'transitions_total{stage="passed"}': 1,
      'item_fates_total{fate="keep"}': 1,
      'item_fates_total{fate="remove"}': 2,
      'handles_total{state="reserved"}': 3,
      'tool_calls_total{outcome="SUCCEEDED"}': 1,
      'tool_calls_total{outcome="UNKNOWN"}': 1,
    };
    for (const [counter, value] of Object.entries(expected)) assert.equal(await total(counter), value, counter);
    await shows(stack.sidecars[0], { 'rpc_refusals_total{verdict="FAIL",reason="HANDLE_REPLAYED"}': 35 });

    const [{ reservation }] = (await stack.orchestrator.describeTask(name)).task.openCalls;
    await stack.orchestrator.reconcile({ ...name, reservation, outcome: 'OUTCOME_FAILED' });
    await bothShow({ unknown_outcomes: 0 });
    assert.doesNotMatch((await scrapeAll()).join(''), /acme|named-task/);
  });

  it("passes promtool's check of each daemon", async function () {
    const promtool = await requireProgram(this, 'promtool');
    for (const input of await scrapeAll()) {
      const { status, stderr } = spawnSync(promtool, ['check', 'metrics'], { input, encoding: 'utf8' });
      assert.equal(status, 0, stderr);
    }
  });

  it('exports what rules and panels name, with the labels that they select by, and documents it all', async () => {
    const text = (await scrapeAll()).join('');
    const families = new Set(text.match(/(?<=^# TYPE )\w+/gm));
    const used = ['alerts.yaml', 'dashboard.json']
      .map((file) => projectFile(`charts/phaselock/files/${file}`))
      .join('');
    for (const [, name, selector = ''] of used.replaceAll('\\"', '"').matchAll(/(phaselock_\w+)(?:\{(.*?)\})?/g)) {
      assert.ok(families.has(name.replace(/_bucket$/, '')), name);
      for (const [pair] of selector.matchAll(/\w+="\w+"/g)) assert.match(text, new RegExp(`^${name}\\{.*${pair}`, 'm'));
    }
    const documented = projectFile('docs/metrics.md').match(/(?<=^\| `)phaselock_\w+/gm);
    assert.deepEqual(documented?.toSorted(), [...families].sort());
  });

  it('shows writes and attempts that an outage left open, and delivers the writes unasked', async () => {
    const [writer, mover] = [await stack.openTask(), await stack.openTask()];
    const { token } = await stack.orchestrator.issueTransition({ ...mover.name, toPhase: 'pay' });
    await postgres.sql('ALTER TABLE phaselock_broker.evidence ADD CONSTRAINT broken CHECK (false) NOT VALID');
    await assert.rejects(writer.agent.append({ entries: [{ user: { text: 'hello' } }] }), {
      reason: 'STORE_UNAVAILABLE',
    });
    await mover.agents[1].apply({ token });
    await shows(stack.sidecars[0], { outbox_backlog: 1, ledger_open_attempts: 0 });
    await shows(stack.sidecars[1], { outbox_backlog: 0, ledger_open_attempts: 1 });

    await postgres.sql('ALTER TABLE phaselock_broker.evidence DROP CONSTRAINT broken');
    await shows(stack.sidecars[0], { outbox_backlog: 0, outbox_drained_total: 1 });
    assert.equal((await stack.orchestrator.describeTask(writer.name)).task.revision, 1);
  });

  it('counts a refused bundle, and goes on reporting the one in force', async () => {
    const file = stack.installation.path('policy.jws');
    const [good, before] = [readFileSync(file), await series(stack.brokers[0])];
    assert.ok(before.policy_expiry_timestamp_seconds > Date.now() / 1000);
    writeFileSync(file, 'not a bundle');
    await eventually(async () => assert.ok((await series(stack.brokers[0])).policy_refusals_total > 0));
    await bothShow({ policy_version: 1, policy_expiry_timestamp_seconds: before.policy_expiry_timestamp_seconds });
    writeFileSync(file, good);
    await stack.publish(starter(payments.url, (policy) => (policy.version = 5)));
    await bothShow({ policy_version: 5 });
  });

  it('tells which clock is off', async () => {
    const [sidecar, gateway] = [stack.sidecars[1], stack.gateways[0]];
    for (const daemon of [sidecar, gateway]) await daemon.kill().then(() => daemon.start(clockAhead(60_000)));
    const minutes = async (daemon: Daemon, clock: string) =>
      Math.abs(Math.round((await series(daemon))[`clock_skew_seconds{clock="${clock}",against="authority"}`] / 60));
    await eventually(async () => {
      assert.ok((await series(sidecar))['clock_skew_seconds{clock="process",against="authority"}'] > 30);
      assert.equal(await minutes(sidecar, 'store'), 0);
      assert.equal(await minutes(stack.brokers[0], 'journal'), 1);
      assert.equal(await minutes(stack.brokers[0], 'process'), 0);
    });
  });

  it('answers a scrape while stores are down, and leaves out what it cannot know', async () => {
    const secrets = stack.installation.path('secrets');
    renameSync(secrets, `${secrets}-gone`);
    await shows(stack.gateways[0], {
      'dependency_up{dependency="secrets"}': 0,
      'dependency_up{dependency="database"}': 1,
    });

    await redis.kill();
    await stack.orchestrator.closeTask({ tenant: 'acme', task: 'named-task' });
    await shows(stack.sidecars[0], { 'dependency_up{dependency="store"}': 0, 'dependency_up{dependency="broker"}': 1 });
    await bothShow({ undeleted_contexts: 1 });
    assert.ok((await total('undeleted_context_age_seconds')) > 0);
    await redis.restart();
    await bothShow({ undeleted_contexts: 0, undeleted_context_age_seconds: 0 });

    await postgres.kill();
    const unknown = { 'tasks{state="active"}': undefined, unknown_outcomes: undefined };
    await bothShow({ 'dependency_up{dependency="database"}': 0, 'daemon_info{role="broker"}': 1, ...unknown });
  });
});

describe('probes', () => {
  it('does not ask again, or hold up a scrape, while a dependency hangs', async () => {
    const registry = new Registry();
    const probes = new Probes(registry);
    const answers: ((value: number) => void)[] = [];
    const probe = probes.add('slow', () => new Promise<number>((resolve) => answers.push(resolve)));
    probes.gauge('phaselock_thing', 'A thing.', probe, (value) => value);
    const alive = setInterval(() => {}, 1000);
    const scrapes = [...(await Promise.all([registry.metrics(), registry.metrics()])), await registry.metrics()];
    clearInterval(alive);
    for (const text of scrapes)
      assert.deepEqual(text.match(/^phaselock.*/gm), ['phaselock_dependency_up{dependency="slow"} 0']);
    assert.equal(answers.length, 1);
  });

  it('does not take a slow answer for skew', async () => {
    assert.equal(await clockOffset(() => sleep(50, Date.now())), 0);
    assert.equal(await clockOffset(() => sleep(50).then(Date.now)), 0);
  });
});
