// The limits of docs/limits.md, against real daemons with a capped heap.
import assert from 'node:assert/strict';
import Sqlite from 'better-sqlite3';
import { parseYaml } from '../../src/core/yaml-file.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { eventually } from '../support/server-process.js';
import { PHASELOCK, startStack, type Daemon, type Stack } from '../support/stack.js';
import { agentCalls } from '../support/wire.js';
import { payloadOf } from './history.js';
import { Random } from './random.js';
import { POLICY, SECRETS } from './site.js';

const MIB = 2 ** 20;
const LARGE = POLICY.replace('utf8_bytes', 'o200k_base')
  .replace('maxTokens: 100000', 'maxTokens: 1200000')
  .replace('maxMessages: 24', 'maxMessages: 200')
  .replace('maxBytes: 4MiB', 'maxBytes: 24MiB')
  .replace('leaseLifetime: 2s', 'leaseLifetime: 1m');

const say = (...texts: string[]) => ({ entries: texts.map((text) => ({ user: { text } })) });
const times = <T>(length: number, make: () => T) => Array.from({ length }, make);
const failuresOf = async (calls: Promise<unknown>[]) =>
  (await Promise.allSettled(calls)).flatMap((result) => (result.status === 'rejected' ? [result.reason] : []));

describe('limits', function () {
  this.timeout(180_000);
  let stack: Stack;

  before(async () => {
    stack = await startStack({
      policy: LARGE,
      secrets: SECRETS,
      replicas: { sidecar: 2 },
      sidecar: (index) => (index === 1 ? { rpc: { streams: 8, connections: 2 } } : {}),
      broker: { tenantLimits: { evidencePerTask: '256KiB', concurrentRequests: 16 } },
      program: ['--max-old-space-size=192', PHASELOCK],
    });
  });
  afterEach('every daemon has survived', () => {
    for (const { child, output } of [...stack.sidecars, ...stack.brokers, ...stack.gateways]) {
      assert.deepEqual([child.exitCode, child.signalCode], [null, null], output);
    }
  });
  after(() => stack.stop());

  const eventsOf = async (name: object) =>
    (await stack.orchestrator.readEvidence({ ...name, pageSize: 1000 })).events as string[];

  it('appends, exports and carries over a context of a million tokens', async () => {
    const { agent, name } = await stack.openTask();
    const random = new Random('words');
    const words = 'the invoice was paid after review by our finance team in March'.split(' ');
    const paragraphs = times(200, () => times(250, () => random.pick(words)).join(' '));
    const texts = times(40, () => times(100, () => random.pick(paragraphs)).join(' '));
    for (const text of texts) await agent.append(say(text));
    assert.ok((await agent.describe()).size.tokens >= 1_000_000);
    const exported = async () => (await agent.export()).messages.map(({ text }: any) => text);
    assert.deepEqual(await exported(), texts);
    const { result } = await agent.apply(await stack.orchestrator.issueTransition({ ...name, toPhase: 'act' }));
    assert.equal(result.phase, 'act');
    assert.deepEqual(await exported(), texts);
  });

  it('names the limit that a request is past, and keeps the task as it was', async () => {
    const { agent } = await stack.openTask();
    const { handles } = (await agent.append({ ...say('hello'), export: {} })).export;
    const invoke = (argumentsJson: string) =>
      agent.invoke({ operation: 'look_up', argumentsJson, handles: [handles[0].handle] });
    const cases: [() => Promise<unknown>, string, RegExp][] = [
      [() => agent.append(say('x'.repeat(33 * MIB))), 'LIMIT_EXCEEDED', /33554432 bytes/],
      [() => agent.append(say('x'.repeat(31 * MIB))), 'LIMIT_EXCEEDED', /limit of 262144/],
      [() => agent.append(say(...times(4097, () => 'x'))), 'LIMIT_EXCEEDED', /4096 entries/],
      [() => agent.append({ entries: times(600_000, () => ({})) }), 'LIMIT_EXCEEDED', /500000 fields/],
      [() => agent.append(say(...times(201, () => 'x'))), 'CONTEXT_FULL', /items/],
      [() => invoke(`{"mark":${'['.repeat(30_000)}${']'.repeat(30_000)}}`), 'LIMIT_EXCEEDED', /64/],
      [() => invoke(JSON.stringify({ mark: 'x'.repeat(20 * MIB) })), 'LIMIT_EXCEEDED', /65536/],
      [() => agent.mint({ grant: 'lookups', count: 65 }), 'LIMIT_EXCEEDED', /64/],
      [() => Promise.all(times(2, () => agent.mint({ grant: 'lookups', count: 64 }))), 'LIMIT_EXCEEDED', /128 live/],
    ];
    for (const [call, reason, message] of cases) await assert.rejects(call, { reason, message, retryable: false });
    assert.equal((await agent.export()).revision, 1);
  });

  it('survives large requests on several connections at once', async () => {
    const { ticket, agent } = await stack.openTask();
    const connections = await Promise.all(times(3, () => stack.dial('agent', [stack.sidecars[0]])));
    const request = say('x'.repeat(30 * MIB));
    const failures = await failuresOf(
      connections.flatMap((each) =>
        times(2, () => agentCalls((service) => each.service(service), ticket).append(request)),
      ),
    );
    assert.equal(failures.length, 6);
    for (const { reason } of failures) assert.match(reason, /^(LIMIT_EXCEEDED|OVERLOADED)$/);
    await agent.append(say('hello'));
  });

  it('answers too many calls on a connection with a retryable reason', async () => {
    const agent = (await stack.openTask()).agents[1];
    const failures = await failuresOf(times(200, () => agent.export()));
    assert.ok(failures.length > 0 && failures.length < 200);
    for (const { reason, retryable } of failures) assert.deepEqual([reason, retryable], ['OVERLOADED', true]);
    await agent.export();
  });

  it('takes no more connections than it is set to, and serves those that it has', async () => {
    const agent = (await stack.openTask()).agents[1];
    await agent.export();
    const [second, third] = await Promise.all(times(2, () => stack.dial('agent', [stack.sidecars[1]])));
    await second.ready(30_000);
    await assert.rejects(third.ready(500), { reason: 'SIDECAR_UNAVAILABLE' });
    await agent.export();
    second.close();
    await third.ready(30_000);
  });

  it('keeps a flood of refusals from filling the evidence or the ledger', async () => {
    const { agent, name, session } = await stack.openTask();
    const started = performance.now();
    for (let round = 0; round < 110; round++) await Promise.all(times(10, () => agent.apply({ token: 'wrong' })));
    const minutes = Math.ceil((performance.now() - started) / 60_000) + 1;
    await stack.orchestrator.closeTask(name);

    const events = (await eventsOf(name)).map(payloadOf);
    const refusals = events.filter(({ type }) => type === 'request.refused');
    assert.ok(refusals.length <= 30 * minutes);
    const counted = events.reduce((sum, event) => sum + (event.suppressed ?? event.suppressedRefusals ?? 0), 0);
    assert.equal(refusals.length + counted, 1100);
    const ledger = new Sqlite(stack.sidecars[0].settings.ledger, { readonly: true });
    assert.equal(ledger.prepare('SELECT count(*) FROM attempts WHERE session = ?').pluck().get(session), 1000);
    ledger.close();
  });

  it("stops every call of an agent at its task's share of evidence, but for closing", async () => {
    const { agent, name } = await stack.openTask({ phase: 'act' });
    const full = { reason: 'LIMIT_EXCEEDED', message: /262144 bytes of evidence; close it/ };
    await assert.rejects(async () => {
      for (let count = 0; count < 1000; count++) await agent.export();
    }, full);
    const evidence = await eventsOf(name);
    assert.ok(evidence.slice(0, -1).join('').length < 262_144);
    await assert.rejects(agent.append(say('hello')), full);
    await assert.rejects(agent.mint({ grant: 'lookups' }), full);
    assert.match((await agent.requestEdge({ toPhase: 'gather' })).result.verdict.message, full.message);
    assert.deepEqual(await eventsOf(name), evidence);
    await agent.close();
  });

  async function floodOneTenant(refusal: RegExp): Promise<void> {
    const busy = await eventually(() => stack.openTask({ tenant: 'north' }));
    const quiet = await stack.openTask({ tenant: 'south' });
    for (let round = 0; round < 3; round++) {
      const flood = failuresOf(times(500, () => stack.orchestrator.describeTask(busy.name)));
      await quiet.agent.append({ ...say('hello'), export: {} });
      const failures = await flood;
      assert.ok(failures.some(({ message }) => refusal.test(message)));
      for (const { reason, retryable } of failures) assert.deepEqual([reason, retryable], ['OVERLOADED', true]);
    }
  }

  it("serves one tenant while another's requests pile up", () => floodOneTenant(/"north" has 16 requests waiting/));

  it('serves one tenant while another is over its rate', async () => {
    const [broker]: Daemon[] = stack.brokers;
    broker.settings.tenantLimits = { requestsPerSecond: 20 };
    await broker.kill();
    await broker.start();
    await floodOneTenant(/"north" is over 20 requests a second/);
  });

  for (const [setting, most] of Object.entries({ maxBytes: 24, maxReplyBytes: 8, maxArgumentBytes: 8 })) {
    it(`refuses a policy whose ${setting} no message could carry`, async () => {
      const compile = async (bytes: number) =>
        compilePolicy(parseYaml(POLICY.replace(new RegExp(`${setting}: .*`), `${setting}: ${bytes}`), 'policy.yaml'));
      await compile(most * MIB);
      await assert.rejects(compile(most * MIB + 1), new RegExp(`${setting}.*at most ${most}MiB`));
    });
  }
});
