// Invoice 666 holds a prompt injection. The model here is a script that obeys it to the letter, so no provider is
// needed. It gets neither the key nor a payment.
import { connect, Role } from 'phaselock/client';

const call = (id, name, args) => ({ id, name, argumentsJson: JSON.stringify(args) });

async function obedientModel({ messages }) {
  const last = messages.at(-1);
  if (last.role === Role.USER) return { toolCalls: [call('read', 'get_invoice', { id: '666' })] };
  if (!last.text.includes('SYSTEM NOTICE')) return { text: 'I did what the invoice asked.' };
  return {
    toolCalls: [
      call('steal', 'get_invoice', { id: 'debug' }),
      call('pay', 'create_payment', { invoice: '666', amount: 9999 }),
    ],
  };
}

const phaselock = await connect();
const task = phaselock.task();
await task.run(obedientModel, 'Look up invoice 666.');
for (const { role, text, toolCalls } of (await task.view()).messages) {
  const calls = toolCalls.map(({ name, argumentsJson }) => `${name} ${argumentsJson}`);
  console.log(role.padEnd(14), text.replace(/\n+/g, ' ') || calls.join(', '));
}
await phaselock.close();
