// One invoice, through research, pay and report. The model is a script; everything else is real.
import { hasReason, Role, type Reason, type Task, type TransitionResult, type Turn, type View } from 'phaselock/client';
import { exportEvidence, verifyEvidence } from 'phaselock/evidence';
import { verifyReceipt } from '../../src/evidence/receipt.js';
import type { Daemon } from '../../test/support/stack.js';
import { IBAN } from '../payments-api.js';
import { claim, heading, showFates, showPhase } from './report.js';
import type { Stage } from './stage.js';

const PARAPHRASE = 'a German account that ends in three thousand';

/** All that a provider would be sent. */
const prompt = ({ instructions, messages, tools }: View) => JSON.stringify([instructions, messages, tools]);
const calling = (id: string, name: string, args: object): Turn => ({
  toolCalls: [{ id, name, argumentsJson: JSON.stringify(args) }],
});
const say = async (task: Task, turn: Turn) => task.respond(await task.view(), turn);
const refused = (attempt: Promise<unknown>, reason: Reason) =>
  attempt.then(
    () => false,
    (error) => hasReason(error, reason),
  );

/** Whether a daemon's metrics count a call of this service. */
const hasServed = async (daemon: Daemon, service: string) =>
  new RegExp(`^phaselock_\\w+\\{.*"${service}/.*\\} [1-9]`, 'm').test(await daemon.metrics());

export async function tellStory(stage: Stage): Promise<void> {
  const { orchestrator, api, key } = stage;
  const name = { task: 'invoice-42' };
  const { ticket } = await orchestrator.openTask({ ...name, principal: 'demo', agent: stage.agentId });
  const tasks = stage.pods.map((pod) => pod.task(ticket));
  let steps = 0;
  /** Where there are two sidecars, they take turns. */
  const agent = () => tasks[steps++ % tasks.length];
  const fatesOf = ({ receipt }: TransitionResult) =>
    verifyReceipt(receipt, stage.publicKeys, 'transition.passed').event.commit.fates;

  heading('research');
  const asked = await agent().user('Please pay invoice 42.');
  const fetched = await say(agent(), calling('call_1', 'get_invoice', { id: '42' }));
  const { amount } = JSON.parse(fetched.messages.at(-1)!.text);
  const research = await say(agent(), { text: `It is for ${amount} EUR, to ${PARAPHRASE}.` });
  const [oldHandle] = (await agent().raw.export()).handles;
  showPhase(asked, research);
  console.log('Claims');
  claim(
    'the model can read the IBAN, and has paraphrased it',
    [IBAN, PARAPHRASE].every((text) => prompt(research).includes(text)),
  );
  const leaky = agent().requestEdge('pay', { summary: `Pay ${amount} EUR to ${IBAN}.`, approvalMs: 0 });
  claim('a summary that holds the IBAN is refused (SUMMARY_REFUSED)', await refused(leaky, 'SUMMARY_REFUSED'));
  if (stage.production) await stopUsedGateway(stage);

  heading('pay');
  const { token } = await orchestrator.issueTransition({ ...name, toPhase: 'pay' });
  const toPay = await agent().apply(token, { summary: `Invoice 42 is for ${amount} EUR.` });
  const payer = agent();
  const ready = await payer.view();
  // The client keeps handles to itself. These are the same ones, off the wire, to be replayed.
  const { handles } = await payer.raw.export();
  const summary = ready.messages.find(({ sourceKind }) => sourceKind === 'task_outcome');
  const payment = { invoice: '42', amount: Number(/([\d.]+) EUR/.exec(summary?.text ?? '')?.[1]) };
  await payer.respond(ready, calling('call_2', 'create_payment', payment));
  const pay = await say(agent(), { text: 'The payment is sent.' });
  showPhase(ready, pay);
  showFates(research, fatesOf(toPay));
  console.log('Claims');
  const payee = ready.grants.find(({ secret }) => secret === 'payee-iban');
  claim(
    'the IBAN is now a handle',
    handles.some(({ grant }) => grant === payee?.name),
  );
  claim('the model cannot read it, even where the API echoes it', !prompt(pay).includes(IBAN));
  claim("the model's paraphrase is gone", !prompt(pay).includes(PARAPHRASE));
  claim(`the amount, ${amount}, crossed in a summary`, payment.amount === amount);
  claim('the API received the real key', api.keys.length === 2 && api.keys.every((given) => given === key));
  claim('the API received the real IBAN', api.payments[0]?.iban === IBAN && api.payments[0].amount === amount);
  const invoke = (operation: string, args: object, held: { handle: string }[]) =>
    agent().raw.invoke({ operation, argumentsJson: JSON.stringify(args), handles: held.map(({ handle }) => handle) });
  const replay = invoke('create_payment', payment, handles);
  claim("the payment's handles are refused a second time (HANDLE_REPLAYED)", await refused(replay, 'HANDLE_REPLAYED'));
  const late = invoke('get_invoice', { id: '42' }, [oldHandle]);
  claim('an unspent handle from research is refused (HANDLE_REVOKED)', await refused(late, 'HANDLE_REVOKED'));
  claim('neither reached the API, which has paid once', api.keys.length === 2 && api.payments.length === 1);

  heading('report');
  const toReport = await agent().requestEdge('report', { summaryFromLastTurn: true });
  const report = await say(agent(), { text: `I paid invoice 42: ${payment.amount} EUR.` });
  showPhase(report, report);
  showFates(pay, fatesOf(toReport));
  console.log('Claims');
  claim(
    'the model has no tool and no tool result left',
    report.tools.length === 0 && report.messages.every(({ role }) => role !== Role.TOOL),
  );
  claim('it never saw the key, in any phase', ![research, pay, report].some((view) => prompt(view).includes(key)));
  await agent().close();

  await checkEvidence(stage);
  if (stage.production) await checkReplicas(stage);
}

async function checkEvidence({ orchestrator, publicKeys, key }: Stage): Promise<void> {
  heading('evidence');
  const lines: string[] = [];
  for await (const line of exportEvidence(orchestrator, { tenant: 'acme' })) lines.push(line);
  const { status, events, guidance, findings } = await verifyEvidence(lines, publicKeys);
  for (const each of guidance) console.log(`  ${each.id}  ${each.status}  ${each.subject}: ${each.checked}`);
  for (const { code, message } of findings) console.log(`  ${code}: ${message}`);
  console.log('Claims');
  claim(
    `the signatures and chain of all ${events} events verify, with public keys alone`,
    status === 'PASS' && events > 0,
  );
  claim(
    'with one event left out, they do not',
    (await verifyEvidence(lines.toSpliced(3, 1), publicKeys)).status === 'FAIL',
  );
  const decoded = lines.flatMap((line) => line.split('.')).map((part) => Buffer.from(part, 'base64url').toString());
  const holds = (text: string) => decoded.some((part) => part.includes(text));
  claim(
    'the events name the payment, but hold neither the key nor the IBAN',
    holds('create_payment') && !holds(key) && !holds(IBAN),
  );
}

/** Leaves the payment to the other gateway. */
async function stopUsedGateway({ stack }: Stage): Promise<void> {
  const served = await Promise.all(stack.gateways.map((gateway) => hasServed(gateway, 'GatewayService')));
  claim('one of the two gateways fetched the invoice; it is now stopped', served.filter(Boolean).length === 1);
  await stack.gateways[served.indexOf(true)]?.kill('SIGTERM');
}

async function checkReplicas({ stack }: Stage): Promise<void> {
  heading('replicas');
  const allServed = async (daemons: Daemon[], service: string) =>
    (await Promise.all(daemons.map((daemon) => hasServed(daemon, service)))).every(Boolean);
  const running = stack.gateways.filter(({ child }) => child.exitCode === null);
  claim('both sidecars wrote to the task', await allServed(stack.sidecars, 'ContextService'));
  claim('both brokers served it', await allServed(stack.brokers, 'AuthorityService'));
  claim('the other gateway made the payment', running.length === 1 && (await allServed(running, 'GatewayService')));
}
