// Pays an invoice under the starter policy, with OpenAI's SDK. docs/agents.md says how to run it.

// README begins
import OpenAI from 'openai';
import { connect } from 'phaselock/client';
import { responsesModel } from 'phaselock/openai';

const model = responsesModel(new OpenAI(), { model: 'gpt-5' });
const phaselock = await connect();
const task = phaselock.task();
await task.run(model, 'Pay invoice 42. Tell me its amount first, and leave out the IBAN.');
await task.requestEdge('pay', { summaryFromLastTurn: true }); // waits for approval
console.log(await task.run(model)); // pays to an IBAN that it can no longer read
// README ends

await phaselock.close();
