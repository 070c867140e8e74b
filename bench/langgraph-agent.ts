// An agent on a LangGraph.js graph that appends, pins its instructions and windows, on PostgreSQL. It times its own turns.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { HumanMessage, RemoveMessage, SystemMessage } from '@langchain/core/messages';
import { END, MessagesAnnotation, START, StateGraph } from '@langchain/langgraph';
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import { sampling, type Sampler, type Work } from './measure.js';
import { INSTRUCTIONS } from './policy.js';
import { text } from './texts.js';

const TURNS_PER_THREAD = 100;

const checkpointer = PostgresSaver.fromConnString(process.argv[2]);
await checkpointer.setup();
const instructions = () => new SystemMessage({ id: 'instructions', content: INSTRUCTIONS });

/** A thread whose window is full. Each call is one turn. */
function conversation(window: number): Work {
  // Only the messages that leave are named, which is less work for the peer than rewriting the list.
  const pinAndWindow = ({ messages }: typeof MessagesAnnotation.State) => ({
    messages: [instructions(), ...messages.slice(1, -window).map(({ id }) => new RemoveMessage({ id }))],
  });
  const graph = new StateGraph(MessagesAnnotation)
    .addNode('window', pinAndWindow)
    .addEdge(START, 'window')
    .addEdge('window', END)
    .compile({ checkpointer });
  const thread = { configurable: { thread_id: '' } };
  let turns = 0;
  return async () => {
    // The peer slows down as a thread's checkpoints pile up, so it gets a new thread now and then.
    if (turns++ % TURNS_PER_THREAD === 0) {
      thread.configurable.thread_id = randomUUID();
      const history = Array.from({ length: window }, () => new HumanMessage(text(1024)));
      await graph.invoke({ messages: [instructions(), ...history] }, thread);
    }
    const message = new HumanMessage(text(1024));
    return async () => assert.equal((await graph.invoke({ messages: [message] }, thread)).messages.length, window + 1);
  };
}

const samplers: Record<number, Sampler> = {};
process.on('message', ({ window, count }: { window: number; count: number }) => {
  void (samplers[window] ??= sampling(conversation(window)))(count).then((times) => process.send(times));
});
process.on('disconnect', () => process.exit(0));
process.send('ready');
