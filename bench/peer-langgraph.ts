// The peer for `turn`: a LangGraph.js graph that appends, pins its instructions and windows, on PostgreSQL.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { HumanMessage, RemoveMessage, SystemMessage } from '@langchain/core/messages';
import { END, MessagesAnnotation, START, StateGraph } from '@langchain/langgraph';
import { PostgresSaver } from '@langchain/langgraph-checkpoint-postgres';
import { INSTRUCTIONS } from './policy.js';
import type { Services } from './services.js';
import { text } from './texts.js';

const TURNS_PER_THREAD = 100;

export async function startLangGraphPeer({ postgres }: Services) {
  const checkpointer = PostgresSaver.fromConnString(await postgres.createDatabase());
  await checkpointer.setup();
  const instructions = () => new SystemMessage({ id: 'instructions', content: INSTRUCTIONS });

  /** A thread whose window is full. Each call is one turn. */
  return function conversation(window: number) {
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
      return async () =>
        assert.equal((await graph.invoke({ messages: [message] }, thread)).messages.length, window + 1);
    };
  };
}
