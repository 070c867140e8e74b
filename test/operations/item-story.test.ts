import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { ItemStory } from '../../src/cli/task/item-story.js';
import { unverifiedPayload } from '../../src/core/jws.js';
import { startStack, type Stack } from '../support/stack.js';
import { IBAN, research, SECRETS, starter, startPayments } from './support.js';

function widen(policy: any): void {
  for (const phase of Object.values<any>(policy.phases)) phase.sourceKinds.push('privileged_intermediate');
  for (const label of ['draft', 'private', 'account']) policy.labels[label] = { description: label };
  policy.labels.account.demoteFrom = ['user_request'];
  const keep = ['user_request', 'assistant_turn', 'tool_result'];
  Object.assign(policy.edges[0], { keep, tombstone: ['draft'], demote: { iban: 'payee', account: 'payee' } });
  policy.context.maxMessages = 12;
  policy.laneLifetimes.tool_working = '2s';
}

describe("why can't the model see this item?", () => {
  let stack: Stack, payments: any;
  before(async () => {
    payments = await startPayments();
    stack = await startStack({ policy: starter(payments.url, widen), secrets: SECRETS });
  });
  after(async () => {
    await stack?.stop();
    payments?.stop();
  });

  async function open() {
    const { agent, name } = await stack.openTask();
    const add = async (entry: object): Promise<number> => (await agent.append({ entries: [entry] })).itemIds[0];
    return {
      agent,
      name,
      add,
      say: (text: string, ...labels: string[]) => add({ user: { text }, labels }),
      reply: async (turn: object) => add({ assistant: { exportId: (await agent.export()).exportId, ...turn } }),
      cross: async () => agent.apply(await stack.orchestrator.issueTransition({ ...name, toPhase: 'pay' })),
      expect: async (item: number, cause: string, explanation = /./) => {
        const story = new ItemStory(item);
        const { events } = await stack.orchestrator.readEvidence({ ...name, pageSize: 1000 });
        for (const jws of events) story.read(JSON.parse(unverifiedPayload(jws)));
        const answer = story.conclude((await stack.orchestrator.describeTask(name)).task.state);
        assert.deepEqual([answer.cause, answer.visible], [cause, cause === 'exported']);
        assert.match(answer.explanation, explanation);
      },
    };
  }

  it('names the edge, and the label, exchange or grant', async () => {
    const { agent, say, reply, cross, expect } = await open();
    await research(agent);
    const draft = await say('A first try.', 'draft');
    const account = await say('12345678', 'account');
    const secret = await say('Between us.', 'private');
    const paraphrase = await reply({ text: 'Noted.' });
    const repeated = await say(`It is ${Buffer.from(IBAN).toString('hex')}`);
    await cross();
    const { messages, handles } = await agent.export();
    assert.ok(messages.length > 0 && handles.length === 3);

    await expect(1, 'exported');
    await expect(3, 'exported', /But the edge research -> pay demoted its iban field to the grant payee/);
    await expect(draft, 'tombstoned', /label draft/);
    await expect(account, 'demoted', new RegExp(`grant payee\\S${account}`));
    await expect(secret, 'label', /edge research -> pay .* label private/);
    await expect(paraphrase, 'inherited');
    await expect(repeated, 'exported', /took out a copy of a value labelled iban/);
    await expect(repeated + 1, 'handle');
    await assert.rejects(expect(99, ''), /has no item 99; its last is \d+/);
  });

  it('knows a turn that waits for results, held a copy, or left with its exchange', async () => {
    const { agent, say, reply, cross, expect } = await open();
    await say('Pay it.');
    const { exportId, handles } = await agent.export();
    const call = (id: string) => ({ id, name: 'get_invoice', argumentsJson: '{"id":"7"}' });
    const turn = await reply({
      exportId,
      toolCalls: [{ ...call('a'), argumentsJson: `{"id":"${Buffer.from(IBAN).toString('hex')}"}` }],
    });
    await agent.export();
    await expect(turn, 'awaiting_results');
    const argumentsJson = `{"id":"${Buffer.from(IBAN).toString('hex')}"}`;
    await agent.invoke({ operation: 'get_invoice', argumentsJson, handles: [handles[0].handle], callId: 'a' });
    const unanswered = await reply({ exportId, toolCalls: [call('b')] });
    await cross();
    await expect(turn, 'copy', /labelled iban/);
    await expect(turn + 1, 'exchange');
    await expect(unanswered, 'unanswered');
  });

  it('knows what is held, expired, evicted, frozen, reset or closed', async () => {
    const { agent, name, add, say, expect } = await open();
    await say('Pay it.');
    const { itemIds } = await agent.append({ entries: [{ note: { text: 'scratch' } }], export: {} });
    await expect(itemIds[0], 'held');
    await sleep(2100);
    const early = await add({ user: { text: 'Early.' } });
    await expect(itemIds[0], 'expired');
    await expect(early, 'not_exported');
    for (let n = 0; n < 12; n++) await say(`Filler ${n}.`);
    await expect(early, 'evicted');

    const reset = await stack.orchestrator.issueReset({ ...name, reason: 'again' });
    await expect(1, 'frozen');
    await agent.reset(reset);
    const last = await say('Once more.');
    await agent.close();
    await expect(1, 'reset');
    await expect(last, 'closed');
  });
});
