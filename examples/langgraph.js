// Pays an invoice under the starter policy, as a LangGraph graph. Its checkpoints hold no part of the conversation.
import { END, MemorySaver, START, StateGraph } from '@langchain/langgraph';
import OpenAI from 'openai';
import { connect } from 'phaselock/client';
import { agentNode, edgeNode, PhaselockState } from 'phaselock/langgraph';
import { chatModel } from 'phaselock/openai';

const work = agentNode(chatModel(new OpenAI(), { model: 'gpt-5' }));
const graph = new StateGraph(PhaselockState)
  .addSequence({
    research: work,
    approval: edgeNode('pay', { summaryFromLastTurn: true }),
    pay: work,
    paid: edgeNode('report', { summaryFromLastTurn: true }),
    report: work,
  })
  .addEdge(START, 'research')
  .addEdge('report', END)
  .compile({ checkpointer: new MemorySaver() });

const phaselock = await connect();
const task = phaselock.task();
// The request goes to the task, because a graph's input is saved in its first checkpoint.
await task.user('Pay invoice 42. Tell me its amount first, and leave out the IBAN.');
await graph.invoke({}, { context: { task }, configurable: { thread_id: 'invoice-42' } });
console.log((await task.view()).messages.at(-1).text);
await phaselock.close();
