import assert from 'node:assert/strict';
import { BaseChatModel } from '@langchain/core/language_models/chat_models';
import { AIMessage } from '@langchain/core/messages';
import { END, START, StateGraph } from '@langchain/langgraph';
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import OpenAI from 'openai';
import { agentNode, edgeNode, langchainModel, PhaselockState } from '../../src/client/adapters/langgraph.js';
import { responsesModel } from '../../src/client/adapters/openai.js';
import { startPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { eventually } from '../support/server-process.js';
import { IBANS, startHarness, type Harness } from './harness.js';
import { payInvoice, startStrictModel, type StrictModel } from './strict-model.js';

describe('LangGraph', () => {
  let h: Harness;
  let server: StrictModel;
  before(async () => {
    h = await startHarness();
    server = await startStrictModel();
  });
  after(() => (server?.stop(), h?.stop()));

  it('leaves nothing in checkpoints through a failure, a replaced pod, a demotion and a reset', async function () {
    await requireProgram(this, 'postgres');
    const postgres = await startPostgres();
    const checkpointer = PostgresSaver.fromConnString(postgres.url);
    try {
      await checkpointer.setup();
      const work = agentNode(responsesModel(new OpenAI(server.openai), { model: 'strict' }));
      const graph = new StateGraph(PhaselockState)
        .addSequence({ research: work, approval: edgeNode('pay', { summaryFromLastTurn: true }), pay: work })
        .addEdge(START, 'research')
        .addEdge('pay', END)
        .compile({ checkpointer });
      const { task, ticket, name } = await h.open();
      const thread = { configurable: { thread_id: 'thread' } };
      const newPod = () => ({ ...thread, durability: 'sync' as const, context: { task: h.phaselock.task(ticket) } });
      async function assertClean() {
        let dump = '';
        for (const table of ['checkpoints', 'checkpoint_blobs', 'checkpoint_writes']) {
          const cells = (await postgres.sql(`SELECT * FROM ${table}`)).flatMap(Object.values);
          dump += cells.map((cell) => (Buffer.isBuffer(cell) ? cell.toString() : JSON.stringify(cell))).join();
        }
        for (const planted of [IBANS[42], 'planted-request', '12.5 EUR', ticket])
          assert.ok(!dump.includes(planted), planted);
        return dump;
      }

      await task.user('Pay invoice 42, planted-request.');
      // The provider fails, and its error quotes the conversation.
      server.script = (prompt) =>
        prompt.events.length > 1 ? assert.fail(prompt.events.at(-1)!.text) : payInvoice(prompt);
      await assert.rejects(graph.invoke({}, newPod()), (error: any) => error.cause.message.includes(IBANS[42]));
      assert.match(await assertClean(), /the model's call failed/);

      server.script = payInvoice;
      const dying = new AbortController();
      const first = assert.rejects(graph.invoke(null, { ...newPod(), signal: dying.signal }));
      await eventually(async () => assert.equal((await task.describe()).task!.state, 'AWAITING_APPROVAL'));
      dying.abort();
      await first;
      const { config: beforeEdge, next } = await graph.getState(thread);
      assert.deepEqual(next, ['approval']);
      await h.orchestrator.decideEdge({ ...name, approve: true });
      assert.equal((await graph.invoke(null, newPod())).phaselock!.phase, 'pay');
      assert.deepEqual(JSON.parse(h.tool.requests.at(-1)!.body), { invoice: '42', amount: 12.5, iban: IBANS[42] });

      // An old checkpoint brings back neither the old phase nor a second transition.
      server.script = () => ({ text: 'Done.' });
      server.prompts.length = 0;
      assert.equal((await graph.invoke(null, { ...newPod(), ...beforeEdge })).phaselock!.epoch, 2);
      assert.ok(!JSON.stringify(server.prompts[0].body).includes(IBANS[42]));
      await task.reset((await h.orchestrator.issueReset({ ...name, reason: 'test' })).token);
      assert.match(await assertClean(), /"phase":"pay"/);
    } finally {
      await checkpointer.end();
      await postgres.stop();
    }
  });

  it('asks for the task if the graph was given none', async () => {
    await assert.rejects(edgeNode('pay')({}, {}), /context: \{ task \}/);
  });

  it('drives a LangChain chat model, with its reasoning and its broken calls', async () => {
    const content = [
      { type: 'thinking', thinking: 'Hm.', signature: 'signed' },
      { type: 'text', text: 'Looking.' },
    ];
    const tool_calls = [{ id: 'a', name: 'get_invoice', args: { id: '7' } }];
    const invalid_tool_calls = [{ id: 'b', name: 'get_invoice', args: '{"id":' }];
    const replies = [new AIMessage({ content, tool_calls, invalid_tool_calls }), new AIMessage('Done.')];
    let seen: any;
    class Scripted extends BaseChatModel {
      _llmType() {
        return 'scripted';
      }
      bindTools = (tools: any) => this.withConfig({ tools } as any);
      async _generate(messages: any[], { tools }: any) {
        seen = { messages, tools };
        return { generations: [{ text: '', message: replies.shift()! }] };
      }
    }
    const { task } = await h.open();
    assert.equal(await task.run(langchainModel(new Scripted({})), 'go'), 'Done.');
    const [system, user, turn, good, bad] = seen.messages;
    assert.deepEqual([system.type, user.text, seen.tools[0].function.name], ['system', 'go', 'get_invoice']);
    assert.deepEqual([turn.content, turn.tool_calls[0].args], [content, { id: '7' }]);
    assert.deepEqual([good.tool_call_id, good.status, bad.tool_call_id, bad.status], ['a', 'success', 'b', 'error']);
  });
});
