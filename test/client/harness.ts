// One stack and one tool server for a test file, reached through the clients.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type ServerResponse } from 'node:http';
import { text } from 'node:stream/consumers';
import { parse, stringify } from 'yaml';
import { devId } from '../../src/cli/dev/installation.js';
import { connect, connectOrchestrator, type ConnectOptions } from '../../src/client/index.js';
import { eventually } from '../support/server-process.js';
import { startStack } from '../support/stack.js';

export const IBANS = { '42': 'DE89370400440532013000', '43': 'GB29NWBK60161331926819' };

export const starter = (port: number): string =>
  readFileSync(new URL('../../templates/policy.yaml', import.meta.url), 'utf8').replace('8089', String(port));

/** The starter, with room for many calls, a local tool, attachments, slots and edges that keep the conversation. */
function policyOf(port: number, context: object): string {
  const policy = parse(starter(port));
  const attachments = { mediaTypes: ['image/png', 'application/pdf', 'text/plain'], tokensEach: 100 };
  Object.assign(policy.context, { tokenizer: 'utf8_bytes', attachments }, context);
  policy.localTools = { note: {} };
  policy.phases.research.localTools = ['note'];
  policy.phases.research.sourceKinds.push('task_outcome');
  policy.phases.report.sourceKinds.push('tool_result');
  const keep = () => ['assistant_turn', 'tool_result'];
  policy.edges.push(
    { from: 'research', to: 'report', takenBy: 'agent', keep: [...keep(), 'user_request'] },
    { from: 'report', to: 'research', takenBy: 'agent', keep: keep(), summary: 'task_outcome' },
  );
  Object.assign(policy.grants['read-invoices'], { uses: 1000, usesPerTask: 1000 });
  for (const name of ['make-payment', 'payee']) policy.grants[name].usesPerTask = 2;
  policy.grants['make-payment'].uses = 2;
  const { operations } = policy.tools.payments;
  for (const from of ['put', 'capture']) {
    const inject = [{ secret: from, as: 'json', pointer: '/code' }];
    policy.secrets[from] = { from };
    operations[`use_${from}`] = { description: 'Use.', method: 'POST', path: '/use', arguments: {}, inject };
    policy.grants[from] = { ...policy.grants['read-invoices'], secret: from, operations: [`use_${from}`] };
  }
  operations.log_in = {
    description: 'Log in.',
    method: 'GET',
    path: '/42',
    arguments: {},
    result: { capture: { '/iban': 'capture' } },
  };
  policy.grants.key = { ...policy.grants['read-invoices'], operations: ['log_in', 'use_put', 'use_capture'] };
  policy.grants.spare = structuredClone(policy.grants.put);
  policy.phases.slots = { ...policy.phases.report, grants: ['key', 'put', 'spare', 'capture'] };
  policy.edges.push({ from: 'research', to: 'slots', takenBy: 'agent' });
  return stringify(policy);
}

export async function startHarness() {
  const tool = {
    requests: [] as { url: string; body: string }[],
    /** Runs before each answer. */
    before: async (_response: ServerResponse): Promise<unknown> => undefined,
  };
  const server = createServer(async (request, response) => {
    tool.requests.push({ url: request.url!, body: await text(request) });
    await tool.before(response);
    const iban = IBANS[request.url!.split('/').at(-1) as keyof typeof IBANS];
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ amount: 12.5, iban }));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const { port } = server.address() as any;
  const stack = await startStack({ policy: policyOf(port, {}), secrets: { 'payments-key': 'made-up-key-7f3a91' } });

  const reach = (workload: string, [{ address, role }]: any[]) => ({
    address,
    serverId: devId(role),
    identity: stack.installation.identity(workload),
    env: {},
  });
  const toSidecar = reach('agent', stack.sidecars);
  const orchestrator = await connectOrchestrator({ ...reach('orchestrator', stack.brokers), tenant: 'acme' });
  const phaselock = await connect(toSidecar);
  const openTask = () => orchestrator.openTask({ principal: 'tester', agent: devId('agent') });

  return {
    stack,
    tool,
    toSidecar,
    orchestrator,
    phaselock,
    async open(options: Pick<ConnectOptions, 'tools'> = {}) {
      const { task, ticket } = await openTask();
      return { name: { task: task!.task }, ticket, task: phaselock.task(ticket, options) };
    },
    /** Changes the context's limits for tasks that are opened from now on. */
    async limit(context: object) {
      const { version } = await stack.publish(policyOf(port, context));
      await eventually(async () => {
        if ((await openTask()).task!.policyVersion !== version) throw new Error('the policy is not loaded yet');
      });
    },
    async stop() {
      await Promise.all([phaselock.close(), orchestrator.close()]);
      await stack.stop();
      server.close().closeAllConnections();
    },
  };
}

export type Harness = Awaited<ReturnType<typeof startHarness>>;

export const call = (id: string, name: string, args: object | string) => ({
  id,
  name,
  argumentsJson: typeof args === 'string' ? args : JSON.stringify(args),
});
