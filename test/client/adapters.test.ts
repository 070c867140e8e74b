import assert from 'node:assert/strict';
import Anthropic from '@anthropic-ai/sdk';
import fc from 'fast-check';
import OpenAI from 'openai';
import { fromMessage, messagesModel } from '../../src/client/adapters/anthropic.js';
import { chatModel, fromResponse, responsesModel, toChatRequest } from '../../src/client/adapters/openai.js';
import { Role, type Model } from '../../src/client/index.js';
import { call, startHarness, type Harness } from './harness.js';
import { startStrictModel, type StrictModel } from './strict-model.js';

const PROVIDERS = ['chat', 'responses', 'anthropic'] as const;
const CALLS = [
  { name: 'get_invoice', args: '{ "id": "7" }' },
  { name: 'get_invoice', args: '{"id":"42"}' },
  { name: 'note', args: '{}' },
  { name: 'made_up', args: '{"a":[1]}' },
];

describe('the provider adapters', () => {
  let h: Harness;
  let server: StrictModel;
  let models: Record<(typeof PROVIDERS)[number], Model>;
  before(async () => {
    h = await startHarness();
    server = await startStrictModel();
    const [openai, anthropic] = [new OpenAI(server.openai), new Anthropic(server.anthropic)];
    models = {
      chat: chatModel(openai, { model: 'strict', parallel_tool_calls: true }),
      responses: responsesModel(openai, { model: 'strict', tool_choice: 'auto' }),
      anthropic: messagesModel(anthropic, { model: 'strict', max_tokens: 1024 }),
    };
  });
  after(() => (server?.stop(), h?.stop()));
  beforeEach(() => (server.script = () => ({ text: 'Done.' })));

  for (const provider of PROVIDERS) {
    it(`${provider}: keeps arguments as the model wrote them`, async () => {
      const args = '{ "id" : "\\u00e9", "n": 12345678901234567890, "f": 1.0 }';
      server.script = ({ events }) => (events.length > 1 ? { text: 'Done.' } : { calls: [{ name: 'note', args }] });
      const { task } = await h.open();
      await task.run(models[provider], 'go');
      assert.equal((await task.view()).messages[1].toolCalls[0].argumentsJson, args);
      if (provider !== 'anthropic') assert.equal(server.prompts.at(-1)!.events[1].text, args);
    });

    it(`${provider}: sends images and files`, async () => {
      const [png, pdf] = [Buffer.from([137, 80, 78, 71, 0, 255]), Buffer.from('%PDF-1.7 made up')];
      const attachments = [
        { mediaType: 'image/png', data: png },
        { mediaType: 'application/pdf', data: pdf, name: 'a.pdf' },
        { mediaType: 'text/plain', data: Buffer.from('café'), name: 'b.txt' },
      ];
      const { task } = await h.open();
      await task.run(models[provider], '', { attachments });
      const { body, events } = server.prompts.at(-1)!;
      assert.match(
        events.map(({ text }) => text).join(''),
        /^<\w*image\w*><\w*(file|document)>\[File "b.txt"\]\ncafé$/,
      );
      for (const data of [png, pdf]) assert.ok(JSON.stringify(body).includes(`${data.toString('base64')}"`));
      const gif = { attachments: [{ mediaType: 'image/gif', data: png }] };
      await assert.rejects(task.user('this', gif), { reason: 'SOURCE_NOT_ALLOWED' });
    });

    it(`[P7] ${provider}: takes a conversation with odd ids, broken arguments and blank turns`, async () => {
      const { task } = await h.open();
      const toolCalls = [call('functions.a:0', 'get_invoice', '{"id":'), call('x'.repeat(128), 'made up.tool', '[]')];
      await task.respond(await task.respond(await task.view(), { text: ' \n', toolCalls }), { text: ' ' });
      assert.equal(await task.run(models[provider]), 'Done.');
    });
  }

  it('[P7] the strict model refuses a conversation that is out of order', async () => {
    const { task } = await h.open();
    const view = await task.respond(await task.user('go'), { toolCalls: [call('a', 'get_invoice', { id: '7' })] });
    const without = (index: number) => ({ ...view, messages: view.messages.toSpliced(index, 1) });
    for (const provider of PROVIDERS) {
      await assert.rejects(models[provider](without(1), {}), /result without its call/);
      await assert.rejects(models[provider](without(2), {}), /call without its result/);
    }
  });

  it('keeps storage off, and runs nothing of an answer that was cut off', async () => {
    const view = await (await h.open()).task.view();
    assert.equal(toChatRequest(view, { model: 'strict', store: true } as any).store, false);
    const cut = { stop_reason: 'max_tokens', content: [{ type: 'tool_use', id: 'a', name: 'b', input: {} }] };
    assert.throws(() => fromMessage(cut as any), { reason: 'LIMIT_EXCEEDED' });
    const output: any[] = [{ type: 'reasoning', id: 'rs', summary: [], encrypted_content: 'x' }];
    assert.deepEqual(fromResponse({ output }), { text: '', toolCalls: [], providerState: '' });
  });

  const step = fc.record({
    before: fc.constantFrom('user', 'user', 'nothing', 'nothing', 'nothing', 'edge', 'edge', 'reset'),
    answeredBy: fc.constantFrom(...PROVIDERS),
    text: fc.constantFrom('', 'Let me see.'),
    calls: fc.array(fc.constantFrom(...CALLS), { maxLength: 3 }),
    reasoning: fc.boolean(),
  });

  // From the smallest window that holds an exchange to one that these conversations never fill.
  for (const maxMessages of [2, 3, 4, 5, 6, 7, 8, 12, 200]) {
    it(`[P7] every provider accepts every view of a window of ${maxMessages}, across transitions and resets`, async () => {
      const pinFirstRequest = maxMessages % 3 === 0;
      await h.limit({ maxMessages, pinFirstRequest });
      const replayed = server.replayed();
      const property = fc.asyncProperty(fc.array(step, { minLength: 14, maxLength: 14 }), async (steps) => {
        const { task, name } = await h.open({ tools: { note: { description: 'Note.', run: () => '' } } });
        let view = await task.view();
        for (const { before, answeredBy, text, calls: wanted, reasoning } of steps) {
          if (before === 'edge' && view.phase === 'research') await task.requestEdge('report');
          else if (before === 'edge') await task.requestEdge('research', { summary: 'So far, so good.' });
          if (before === 'reset')
            await task.reset((await h.orchestrator.issueReset({ ...name, reason: 'test' })).token);
          view = before === 'user' ? await task.user('And then?') : await task.view();
          assert.ok(view.messages.length <= maxMessages);

          // A turn that cannot fit beside what is pinned is refused.
          const summaries = view.messages.filter(({ sourceKind }) => sourceKind === 'task_outcome');
          const calls = wanted.slice(0, maxMessages - 1 - Number(pinFirstRequest) - summaries.length);
          server.script = () => (calls.length ? { text, calls, reasoning } : { text: 'Done.', reasoning });
          const turns = await Promise.all(PROVIDERS.map((provider) => models[provider](view, {})));
          for (const { system, tools, events } of server.prompts.splice(0).slice(-3)) {
            assert.deepEqual([system, tools], [view.instructions, view.tools.map((tool) => tool.name)]);
            const sent = events.filter(({ kind }) => kind === 'result');
            assert.equal(sent.length, view.messages.filter(({ role }) => role === Role.TOOL).length);
          }
          view = await task.respond(view, turns[PROVIDERS.indexOf(answeredBy)]);
        }
      });
      await fc.assert(property, { seed: maxMessages, numRuns: 2, endOnFailure: true, unbiased: true });
      assert.ok(server.replayed() > replayed, 'no reasoning was replayed');
    });
  }
});
