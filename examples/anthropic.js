// Pays an invoice under the starter policy, with Anthropic's SDK. It goes on from wherever the task stands, so a pod
// that replaces this one, even while it waits for approval, runs the same code.
import Anthropic from '@anthropic-ai/sdk';
import { messagesModel } from 'phaselock/anthropic';
import { connect } from 'phaselock/client';

const model = messagesModel(new Anthropic(), { model: 'claude-sonnet-4-5', max_tokens: 4096 });
const phaselock = await connect();
const task = phaselock.task();
const request = 'Pay invoice 42. Tell me its amount first, and leave out the IBAN.';

let { phase, pending } = (await task.describe()).task;
while (phase !== 'report') {
  // The id keeps a second pod from adding the request again.
  if (!pending) await task.run(model, phase === 'research' ? request : undefined, { requestId: 'request' });
  ({ phase } = await task.requestEdge(phase === 'research' ? 'pay' : 'report', { summaryFromLastTurn: true }));
  pending = undefined;
}
console.log(await task.run(model));
await phaselock.close();
