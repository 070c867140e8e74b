import assert from 'node:assert/strict';
import { Outcome } from '../../src/gen/phaselock/v1/common.js';
import { failed, passed, refused, type Task } from './driver.js';
import { MINUTE } from './policy.js';
import { useWorlds } from './world.js';

const waits = async (task: Task, summary = '') =>
  failed(await task.agent.requestEdge({ toPhase: 'pay', summary }), 'APPROVAL_PENDING', 'INSUFFICIENT_DATA');

describe('what an approval covers', () => {
  const start = useWorlds();

  it('shows the approver the summary, stores it encrypted, and lets no other summary cross', async () => {
    const { world, task } = await start();
    await waits(task, 'Pay 12.50');
    assert.equal((await task.state()).pending.summary, 'Pay 12.50');
    assert.doesNotMatch(JSON.stringify(await world.database.query('SELECT state FROM tasks')), /Pay 12/);
    await task.boss.decideEdge({ approve: true });

    await waits(task, 'Pay 9999');
    assert.equal((await task.state()).pending.summary, 'Pay 9999');
    await task.boss.decideEdge({ approve: true });
    passed(await task.agent.requestEdge({ toPhase: 'pay', summary: 'Pay 9999' }));
    assert.deepEqual(await task.texts(), ['Pay 9999']);
  });

  it("lapses with the policy's token lifetime", async () => {
    const { world, task } = await start();
    await waits(task);
    await task.boss.decideEdge({ approve: true });
    world.advance(5 * MINUTE);
    await waits(task);
    assert.equal((await task.state()).state, 'AWAITING_APPROVAL');
  });

  it('lists the grants that the edge carries too', async () => {
    const { task } = await start((file) => {
      file.edges[0].carry = ['otp'];
      file.phases.pay.grants.push('otp');
    });
    await task.agent.put({ grant: 'otp', value: 'made-up-code' });
    await waits(task);
    assert.deepEqual((await task.state()).pending.effect.grants, ['pay', 'otp']);
  });
});

describe('what an agent cannot outrun', () => {
  const start = useWorlds();

  it('gets no uses from an approved edge or an earlier reset token once all grants are revoked', async () => {
    const { task } = await start();
    await task.call('get_invoice');
    await waits(task);
    await task.boss.decideEdge({ approve: true });
    await task.boss.revoke();
    passed(await task.agent.requestEdge({ toPhase: 'pay' }));
    assert.deepEqual(Object.values(await task.uses()), [0, 0]);

    const token = await task.boss.issueReset({ reason: 'a test' });
    await task.boss.revoke();
    passed(await task.agent.reset(token));
    assert.deepEqual(await task.uses(), { pay: 0 });
    await task.reset();
    assert.deepEqual(await task.uses(), { pay: 2 });
  });

  it('takes a request id that is used for another edge as another request', async () => {
    const { task } = await start((file) => (file.edges[0].takenBy = 'agent'));
    passed(await task.agent.requestEdge({ toPhase: 'pay', requestId: 'x' }));
    assert.equal(passed(await task.agent.requestEdge({ toPhase: 'report', requestId: 'x' })).phase, 'report');
  });

  it('refuses other entries under the id of an earlier append', async () => {
    const { task } = await start();
    const append = (text: string) => task.agent.append({ entries: [{ user: { text } }], requestId: 'x' });
    assert.deepEqual((await append('Pay it')).itemIds, (await append('Pay it')).itemIds);
    await refused(append('Do not pay it'), 'CALL_CONFLICT');
  });

  it("gives a call's use back to the task when it is settled as not executed in a later epoch", async () => {
    const { world, task } = await start((file) => Object.assign(file.grants.read, { uses: 1, usesPerTask: 1 }));
    void world.bank.hold().then((response) => response.destroy());
    await refused(task.call('login'), 'OUTCOME_UNKNOWN');
    await task.reset();
    assert.deepEqual(await task.uses(), { read: 0 });
    const [{ reservation }] = (await task.state()).openCalls;
    await task.boss.reconcile({ reservation, outcome: Outcome.NOT_EXECUTED });
    assert.deepEqual(await task.uses(), { read: 1 });
  });
});
