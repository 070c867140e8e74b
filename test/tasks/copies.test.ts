import assert from 'node:assert/strict';
import { failed } from './driver.js';
import { CUSTOMER } from './policy.js';
import { useWorlds } from './world.js';

describe('a copy whose original has left the context', () => {
  const start = useWorlds();

  it('is still found after the window has evicted the original', async () => {
    const { task } = await start((file) => (file.context.maxMessages = 5));
    await task.call('get_invoice');
    for (const text of ['a', 'b', 'c', 'd']) await task.say(text);
    await task.say(`Is it for ${CUSTOMER}?`);
    assert.deepEqual((await task.texts()).at(0), 'a');
    failed(await task.agent.apply({ token: await task.token(), summary: `For ${CUSTOMER}` }), 'SUMMARY_REFUSED');
    await task.move();
    assert.equal((await task.texts()).at(-1), 'Is it for [removed:customer]?');
  });

  it('never keeps an append from fitting', async () => {
    const { task } = await start((file) => {
      Object.assign(file.context, { maxMessages: 4, maxItems: 5 });
      Object.assign(file.grants.read, { uses: 20, usesPerTask: 20 });
    });
    for (let call = 0; call < 20; call++) assert.notEqual((await task.call('get_invoice')).itemId, 0);
  });

  it('is taken by a later edge when an earlier one kept the label but dropped the original', async () => {
    const { task } = await start((file) =>
      Object.assign(file.edges[0], { keep: ['user_request', 'customer'], tombstone: [] }),
    );
    await task.call('get_invoice');
    await task.say(`Is it for ${CUSTOMER}?`);
    await task.move('pay', `For ${CUSTOMER}.`);
    assert.deepEqual(await task.texts(), [`Is it for ${CUSTOMER}?`, `For ${CUSTOMER}.`]);
    await task.move('report');
    assert.deepEqual(await task.texts(), ['Is it for [removed]?', 'For [removed].']);
  });
});
