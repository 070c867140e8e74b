// Two brokers on PostgreSQL, and two sidecars on a Redis that can fail over.
import assert from 'node:assert/strict';
import { startPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { startRedisSentinel } from '../support/redis.js';
import { eventually } from '../support/server-process.js';
import { handleOf, refused } from '../tasks/driver.js';
import { startInstallation, type Running } from './installation.js';

describe('replicas', () => {
  let postgres: Awaited<ReturnType<typeof startPostgres>>;
  let redis: Awaited<ReturnType<typeof startRedisSentinel>>;
  let running: Running;

  before(async function () {
    this.timeout(180_000);
    for (const program of ['postgres', 'redis-server']) await requireProgram(this, program);
    [postgres, redis] = await Promise.all([startPostgres(), startRedisSentinel()]);
    running = await startInstallation({
      replicas: { broker: 2, sidecar: 2 },
      broker: { database: { postgres: { url: await postgres.createDatabase() } } },
      sidecar: { store: { redis: redis.config } },
    });
    // Each sidecar gets a broker of its own, so that a race between the sidecars is one between the brokers.
    for (const [index, sidecar] of running.sidecars.entries()) {
      await sidecar.kill();
      sidecar.settings.broker.targets = [running.brokers[index].address];
      await sidecar.start();
    }
  });
  after(async () => {
    await running?.stop();
    await Promise.all([postgres?.stop(), redis?.stop()]);
  });

  /** Makes 64 calls at once, and checks that both brokers had a share of `method`. */
  async function race<T>(method: string, call: (index: number) => Promise<T>) {
    const outcomes = await Promise.allSettled(Array.from({ length: 64 }, (_, index) => call(index)));
    for (const broker of running.brokers)
      assert.match(await broker.metrics(), new RegExp(`_count\\{.*${method}".*\\} [1-9]`));
    return outcomes.map((outcome: any) => outcome.value ?? outcome.reason.reason);
  }
  const others = (outcomes: string[], usual: RegExp) => outcomes.filter((outcome) => !usual.test(outcome));

  it('[H15] let one of 64 concurrent uses of a handle reach the tool', async () => {
    const sidecars = await running.open();
    const handles = [handleOf(await sidecars[0].agent.export(), 'read')];
    const use = async (index: number) =>
      (await sidecars[index % 2].agent.invoke({ operation: 'get_audit', handles })).outcome;
    assert.deepEqual(others(await race('Call', use), /HANDLE_REPLAYED/), ['OUTCOME_SUCCEEDED']);
    assert.deepEqual([running.bank.seen.length, await sidecars[1].uses()], [1, { read: 4 }]);
  });

  it('[T2] let one of 64 concurrent uses of a token pass', async () => {
    const sidecars = await running.open();
    await sidecars[0].call('get_invoice');
    const token = await sidecars[0].token();
    const use = async (index: number) => (await sidecars[index % 2].agent.apply({ token })).result.verdict.reason;
    assert.deepEqual(others(await race('Begin', use), /TOKEN_REPLAY|TRANSITION_PENDING/), ['']);
    assert.deepEqual(
      [(await sidecars[1].state()).epoch, (await sidecars[1].events('transition.begun')).length],
      [2, 1],
    );
  });

  it('[R9, P9] lose and repeat nothing when two sidecars race on one task', async () => {
    const sidecars = await running.open();
    const texts = Array.from({ length: 40 }, (_, index) => `text ${index}`);
    const append = (text: string, index: number) =>
      eventually(() =>
        sidecars[index % 2].agent.append({ entries: [{ user: { text } }], requestId: text, export: {} }),
      );
    await Promise.all(texts.map(append));
    for (const task of sidecars) assert.deepEqual((await task.texts()).toSorted(), texts.toSorted());
  });

  it('[R11] catch a failover that loses a transition, serve nothing from before it, and recover by reset', async () => {
    const [primary, replica] = redis.nodes;
    const sidecars = await running.open();
    const [task] = sidecars;
    await task.say('a plan', ['internal']);
    await sidecars[1].agent.export();
    await eventually(async () => assert.equal(await replica.command('DBSIZE'), await primary.command('DBSIZE')));
    // The replica is locked out of the primary, so it misses what follows.
    await replica.command('CONFIG', 'SET', 'masterauth', 'wrong');
    await primary.command('CLIENT', 'KILL', 'TYPE', 'replica');
    await task.move();
    await primary.stop();
    for (const each of sidecars) await eventually(() => refused(each.agent.export(), 'CONTEXT_ROLLED_BACK'));
    await task.reset();
    await task.say('anew');
    assert.deepEqual(await sidecars[1].texts(), ['anew']);
  });
});
