// One exact interleaving each, which the random runs reach only by luck.
import assert from 'node:assert/strict';
import { eventually } from '../support/server-process.js';
import { payloadOf } from './history.js';
import { verifyOffline } from './offline.js';
import { POLICY, startSite, type Site } from './site.js';
import type { Supervised } from './supervised.js';

describe('recovery', () => {
  let site: Site;
  let [sidecar, broker, gateway]: Supervised[] = [];

  before(async () => {
    const policy = POLICY.replace('ticketLifetime: 8h', 'ticketLifetime: 10m')
      .replace('leaseLifetime: 2s', 'leaseLifetime: 1h')
      .replace('timeout: 1s', 'timeout: 10s');
    site = await startSite({ arrangement: 'sqlite', policy });
    [sidecar, broker, gateway] = ['sidecar', 'broker', 'gateway'].map((role) => site.replicasOf(role)[0]);
    const spare = site.replicasOf('sidecar')[1];
    await spare.release();
    await spare.daemon.kill();
  });
  afterEach(async () => {
    await broker.order({ action: 'skew', ms: 0 }).fired;
  });
  after(() => site.stop());

  async function open() {
    const task = await site.openTask();
    const { handles } = (await task.agent.append({ entries: [{ user: { text: 'hello' } }], export: {} })).export;
    const call = { operation: 'look_up', argumentsJson: '{"mark":"call"}', handles: [handles[0].handle], callId: 'c' };
    const events = async () => (await site.orchestrator.readEvidence(task.name)).events.map(payloadOf);
    return { ...task, events, invoke: () => task.agent.invoke(call) };
  }

  it('finishes a committed transition though the ticket has expired since', async () => {
    const { agent, name } = await open();
    const { token } = await site.orchestrator.issueTransition({ ...name, toPhase: 'act' });
    const swapped = sidecar.order({ action: 'delay', point: 'store:swap', when: 'after', ms: 500 }).fired;
    const applying = agent.apply({ token });
    await swapped;
    await broker.order({ action: 'skew', ms: 11 * 60_000 }).fired;
    assert.equal((await applying).result.verdict.control, 'CONTROL_STATUS_PASS');
    await assert.rejects(agent.export(), { reason: 'TICKET_EXPIRED' });
  });

  it('waits out a clock that has stepped back, without calling the context corrupt', async () => {
    await broker.order({ action: 'skew', ms: 5 * 60_000 }).fired;
    const { agent } = await open();
    await broker.order({ action: 'skew', ms: 0 }).fired;
    await assert.rejects(agent.export(), { reason: 'CLOCK_BEHIND', retryable: true });
    await broker.order({ action: 'skew', ms: 5 * 60_000 }).fired;
    assert.equal((await agent.export()).messages[0].text, 'hello');
  });

  it('deletes the contexts of closed tasks while the ledger cannot be written', async () => {
    const [{ agent }, other] = [await open(), await open()];
    const orders = Array.from({ length: 500 }, () => sidecar.order({ action: 'lose', point: 'ledger:end' }));
    await sidecar.order({ action: 'skew', ms: 0 }).fired;
    await agent.apply({ token: 'no such token' });
    await orders[1].fired;
    await site.orchestrator.closeTask(other.name);
    await eventually(async () => assert.equal((await other.events()).at(-1).type, 'context.deleted'));
    for (const order of orders) order.withdraw();
  });

  it("records what became of a call that was unknown at its task's closing", async () => {
    const { name, invoke, events } = await open();
    gateway.order({ action: 'kill', point: 'journal:finish', when: 'after' });
    await gateway.order({ action: 'skew', ms: 0 }).fired;
    await invoke().catch((error) => assert.equal(error.reason, 'OUTCOME_UNKNOWN'));
    await site.orchestrator.closeTask(name);
    await eventually(async () => assert.ok((await events()).some(({ outcome }) => outcome === 'SUCCEEDED')));
    await verifyOffline(site, (_, what) => assert.fail(what));
  });

  it('does not say that nothing was spent when a repeat of the call has run', async () => {
    const { invoke, events } = await open();
    const gaveUp = broker.order({ action: 'delay', point: 'change:outcome', when: 'before', ms: 3000 }).fired;
    await gateway.release();
    await gateway.daemon.kill();
    await broker.order({ action: 'skew', ms: 0 }).fired;
    const first = invoke().catch((error) => error);
    await gaveUp;
    await gateway.daemon.start();
    await eventually(invoke);
    const refunded = async () => (await events()).some(({ outcome }) => outcome === 'NOT_EXECUTED');
    assert.ok(!/nothing was spent/.test((await first).message) || (await refunded()));
  });

  it('gives no use back for a call that the gateway may still start', async () => {
    const { name, invoke } = await open();
    site.tool.interferences.push(() => void gateway.daemon.kill());
    await gateway.release();
    await assert.rejects(invoke(), { reason: 'OUTCOME_UNKNOWN' });
    const [{ reservation }] = (await site.orchestrator.describeTask(name)).task.openCalls;
    const refund = () => site.orchestrator.reconcile({ ...name, reservation, outcome: 'OUTCOME_NOT_EXECUTED' });
    await assert.rejects(refund(), { reason: 'CALL_IN_PROGRESS' });
    await broker.order({ action: 'skew', ms: 15_000 }).fired;
    assert.deepEqual((await refund()).task.openCalls, []);
  });
});
