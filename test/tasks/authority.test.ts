// Who may do what: roles, tenants, approvals and policy versions.
import assert from 'node:assert/strict';
import { sha256 } from '../../src/core/digest.js';
import { AuthorityServiceDefinition } from '../../src/gen/phaselock/v1/authority.js';
import { OrchestratorServiceDefinition } from '../../src/gen/phaselock/v1/orchestrator.js';
import { failed, passed, refused, type Task } from './driver.js';
import { HOUR } from './policy.js';
import { outage, useWorlds } from './world.js';

describe('access', () => {
  const start = useWorlds();

  it('[H7, L24, P1] denies every broker method to an agent, to the other role, and to an identity with both', async () => {
    const { world } = await start();
    for (const [definition, otherRole] of [
      [OrchestratorServiceDefinition, 'sidecar'],
      [AuthorityServiceDefinition, 'orchestrator'],
    ] as const) {
      for (const workload of ['agents/one', 'both', otherRole]) {
        for (const call of Object.values(world.brokerAs(definition, workload)))
          await refused(call(), 'IDENTITY_DENIED');
      }
    }
  });

  it('[H7, L7] keeps an orchestrator and a sidecar in their tenants', async () => {
    const { world, task } = await start();
    for (const call of Object.values(world.brokerAs(OrchestratorServiceDefinition, 'globex-orchestrator'))) {
      await refused(call(task.name), 'IDENTITY_DENIED');
    }
    await refused(
      world.through(task, world.newSidecar({ workload: 'globex-sidecar' })).agent.export(),
      'IDENTITY_DENIED',
    );
    const stranger = world.brokerAs(AuthorityServiceDefinition, 'globex-sidecar');
    const subject = { session: task.session, store: world.store.id };
    for (const method of ['check', 'record', 'committed', 'finish', 'abort', 'beginDelete', 'confirmDelete']) {
      await refused(stranger[method]({ subject }), 'TASK_UNKNOWN');
    }
    await refused(world.open({ tenant: 'initech' }), 'IDENTITY_DENIED');
  });

  it('gives a sidecar without a ticket no key, export, handle or power to close', async () => {
    const { world, task } = await start();
    const broker = world.brokerAs(AuthorityServiceDefinition, 'sidecar');
    const subject = { session: task.session, store: world.store.id };
    assert.equal((await broker.check({ subject })).standing.contextKey.length, 0);
    for (const method of ['record', 'mintHandles', 'call', 'begin', 'prepare', 'askEdge', 'beginDelete']) {
      await refused(broker[method]({ subject, exportJson: '{}' }), 'TICKET_INVALID');
    }
  });

  it("[R2, P3, L7] takes the task from a ticket alone, which must be genuine, live and its agent's own", async () => {
    const { world, task } = await start();
    const [header, , signature] = task.ticket.split('.');
    const spliced = [header, (await world.open()).ticket.split('.')[1], signature].join('.');
    for (const ticket of ['', 'junk', spliced, (await task.say('one')).receipt]) {
      await refused(world.through({ ...task, ticket }, world.sidecar).agent.export(), 'TICKET_INVALID');
    }
    for (const workload of ['agents/two', 'stranger', 'sidecar']) {
      await refused(world.through(task, world.sidecar, workload).agent.export(), 'IDENTITY_DENIED');
    }
    world.advance(6 * HOUR);
    await task.say('two');
    world.advance(6 * HOUR);
    for (const method of ['export', 'describe', 'close', 'listTransitions'])
      await refused(task.agent[method](), 'TICKET_EXPIRED');
    await world.through({ ...task, ...(await task.boss.reissueTicket()) }).agent.export();
  });

  it('names what is wrong with a request to open a task', async () => {
    const { world, task } = await start();
    await refused(world.open(task.name), 'TASK_EXISTS');
    await refused(world.open({ task: 'a\nb' }), 'INVALID_REQUEST', /control character/);
    await refused(world.open({ task: 'a'.repeat(257) }), 'LIMIT_EXCEEDED', /256/);
    await refused(world.open({ phase: 'nowhere' }), 'INVALID_REQUEST', /nowhere/);
    await refused(world.open({ agent: 'https://example.com' }), 'INVALID_REQUEST', /SPIFFE/i);
    await refused(task.boss.describeTask({ task: 'none' }), 'TASK_UNKNOWN');
    assert.equal((await world.orchestrator.listTasks({ tenant: 'acme' })).tasks.length, 1);
  });

  it('refuses a tenant that has too many requests waiting, and serves another meanwhile', async () => {
    const { world, task } = await start(undefined, { tenantLimits: { concurrentRequests: 2 } });
    const other = await world.open({ tenant: 'globex' });
    const outcomes = await Promise.allSettled([task, task, task, other].map(({ boss }) => boss.reissueTicket()));
    assert.deepEqual(
      outcomes.map((each: any) => each.reason?.reason),
      [undefined, undefined, 'OVERLOADED', undefined],
    );
  });

  it('counts a flood of refusals instead of recording each', async () => {
    const { world, task } = await start();
    for (let count = 0; count < 40; count++) await assert.rejects(task.say(''));
    world.advance(60_000);
    await assert.rejects(task.say(''));
    const events = await task.events('request.refused');
    assert.deepEqual([events.length, events.at(-1).suppressed], [31, 10]);
  });
});

describe('an edge that needs approval', () => {
  const start = useWorlds();
  const ask = (task: Task) => task.agent.requestEdge({ toPhase: 'pay', requestId: 'r1' });
  const waits = async (task: Task) => failed(await ask(task), 'APPROVAL_PENDING', 'INSUFFICIENT_DATA');

  it('waits frozen, shows what it would do, and goes on after approval on another sidecar', async () => {
    const { world, task } = await start();
    await task.call('get_invoice');
    await task.say('a plan', ['internal']);
    await waits(task);
    await waits(task);
    await refused(task.agent.export(), 'TRANSITION_PENDING');
    const [{ state, pending }] = (await world.orchestrator.listTasks({ tenant: 'acme' })).tasks;
    assert.equal(state, 'AWAITING_APPROVAL');
    const removedLabels = ['iban', 'customer', 'internal'];
    assert.deepEqual(pending.effect, { kept: 2, removed: 1, tombstoned: 0, removedLabels, grants: ['pay', 'payee.4'] });
    await refused(task.boss.decideEdge({ approve: true, toPhase: 'report' }), 'NO_TRANSITION');
    await task.boss.decideEdge({ approve: true });
    assert.deepEqual(passed(await ask(world.through(task))), passed(await ask(task)));
  });

  it('tells a denied agent why, and lets it go on', async () => {
    const { task } = await start();
    await refused(task.boss.decideEdge({ approve: true }), 'NO_TRANSITION');
    await waits(task);
    await task.boss.decideEdge({ approve: false, reason: 'wrong amount' });
    assert.match(failed(await ask(task), 'EDGE_DENIED').verdict.message, /wrong amount/);
    await task.say('Corrected.');
    await waits(task);
  });

  it('needs approval anew if the policy has changed since', async () => {
    const { world, task } = await start();
    await waits(task);
    await task.boss.decideEdge({ approve: true });
    await world.publish(world.compile((file) => file.version++));
    await waits(task);
  });

  it("cannot displace the orchestrator's own transition or reset", async () => {
    const { task } = await start();
    await task.move();
    for (const issue of [() => task.token('report'), () => task.boss.issueReset({ reason: 'stop' })]) {
      await issue();
      failed(await task.agent.requestEdge({ toPhase: 'research' }), 'TRANSITION_PENDING');
    }
  });
});

describe('a new policy', () => {
  const start = useWorlds();
  const second = (file: any) => Object.assign(file, { version: 2, invariants: ['New rules.'] });

  it('takes new tasks at once, and a live one at its next transition', async () => {
    const { world, task } = await start();
    await task.say('héllo wörld');
    await world.publish(world.compile((file) => (second(file).context.tokenizer = 'cl100k_base')));
    assert.match((await task.agent.export()).instructions, /^Documents/);
    assert.equal((await (await world.open()).state()).policyVersion, 2);
    await task.move();
    assert.match((await task.agent.export()).instructions, /^New rules/);
    assert.ok((await task.events('transition.passed'))[0].commit.size.tokens < 11, 'survivors are counted anew');
  });

  it('[R4, L8] is refused as a policy rollback unless its version is higher', async () => {
    const { world } = await start();
    await world.publish(world.compile((file) => (file.version = 3)));
    for (const version of [2, 3]) {
      await refused(world.publish(world.compile((file) => (second(file).version = version))), 'POLICY_ROLLED_BACK');
    }
    await world.publish(world.compile());
    assert.equal((await (await world.open()).state()).policyVersion, 3);
  });

  it('stops tasks below its minimum version until they move on', async () => {
    const { world, task } = await start();
    const other = await world.open();
    const token = await other.token();
    await world.publish(world.compile((file) => (second(file).minimumVersion = 2)));
    for (const call of [task.agent.export, () => task.say('x')]) await refused(call(), 'POLICY_ROLLED_BACK');
    failed(await other.agent.apply({ token }), 'POLICY_ROLLED_BACK');
    await task.move();
    await task.agent.export();
  });

  it("needs a reset into another phase if it lacks the task's", async () => {
    const { world } = await start();
    const task = await world.open({ phase: 'report' });
    await world.publish(world.compile((file) => (delete second(file).phases.report, file.edges.splice(1, 1))));
    await refused(task.reset(), 'EDGE_NOT_ALLOWED');
    assert.equal((await task.reset('research')).phase, 'research');
  });

  it('[R3] stops work when it expires, until it is signed again; closing needs no policy', async () => {
    const { world } = await start();
    await world.publish(world.compile(second), HOUR);
    const [task, other] = [await world.open(), await world.open()];
    await task.say('one');
    world.advance(HOUR);
    await refused(task.agent.export(), 'POLICY_EXPIRED');
    await other.agent.close();
    await world.publish(world.compile(second));
    assert.deepEqual(await task.texts(), ['one']);
  });

  it('[R4, P4] blocks a context on a tokenizer mismatch or a missing policy', async () => {
    const { world, task } = await start();
    world.intercept('broker.getPolicy', outage('POLICY_UNKNOWN'));
    await refused(task.agent.export(), 'POLICY_UNKNOWN');
    const policy = await world.compile(second);
    await world.publish({ ...policy, context: { ...policy.context, tokenizerDigest: sha256('') } });
    await refused((await world.open()).say('one'), 'TOKENIZER_MISMATCH');
  });
});
