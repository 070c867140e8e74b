// Each example as its own process, beside `phaselock dev` and the payments API.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { existsSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { IBAN, startPaymentsApi } from '../../examples/payments-api.js';
import { devId } from '../../src/cli/dev/installation.js';
import { connectOrchestrator, type Orchestrator } from '../../src/client/index.js';
import { freePort } from '../support/ports.js';
import { requireProgram } from '../support/programs.js';
import { scratchFolder, startServer, type ServerProcess } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';
import { starter } from './harness.js';
import { payInvoice, startStrictModel, type StrictModel } from './strict-model.js';

const run = promisify(execFile);
const NODE = process.execPath;
const KEY = 'made-up-key-5c81d2e7';

describe('the examples', () => {
  const folder = scratchFolder('examples');
  const keyFile = join(folder, 'payments-key');
  let api: Awaited<ReturnType<typeof startPaymentsApi>>;
  let dev: ServerProcess;
  let model: StrictModel;
  let orchestrator: Orchestrator;
  before(async () => {
    [api, model] = await Promise.all([startPaymentsApi({ key: KEY }), startStrictModel()]);
    writeFileSync(join(folder, 'policy.yaml'), starter(api.port));
    writeFileSync(keyFile, `${KEY}\n`);
    dev = await startServer(NODE, [PHASELOCK, 'dev', '--dir', folder, '--secrets', folder], { ready: /Ctrl-C/ });
    orchestrator = await connectOrchestrator({ env: { PHASELOCK_DEV: folder } });
  });
  after(() => (api?.stop(), model?.stop(), Promise.all([orchestrator?.close(), dev?.stop()])));
  beforeEach(() => {
    api.payments.length = model.prompts.length = 0;
    model.script = payInvoice;
  });

  async function open() {
    const { task, ticket } = await orchestrator.openTask({ principal: 'tester', agent: devId('agent') });
    const env = {
      PHASELOCK_DEV: folder,
      PHASELOCK_TICKET: ticket,
      OPENAI_BASE_URL: model.openai.baseURL,
      OPENAI_API_KEY: 'unused',
      ANTHROPIC_BASE_URL: model.anthropic.baseURL,
      ANTHROPIC_API_KEY: 'unused',
    };
    return { name: { task: task!.task }, env };
  }

  /** Starts an agent, and resolves once it is waiting for approval. */
  async function untilWaiting(name: object, program: string, file: string, env: NodeJS.ProcessEnv) {
    const agent = run(program, [file], { env, timeout: 60_000 });
    while ((await orchestrator.describeTask(name)).task!.state !== 'AWAITING_APPROVAL') {
      assert.equal(await Promise.race([agent, sleep(50)]), undefined, 'the agent ended without asking');
    }
    return { agent };
  }

  const approve = ({ task }: { task: string }) => run(NODE, [PHASELOCK, 'task', 'approve', '--dev', folder, task]);

  async function assertPaid(agent: Promise<{ stdout: string }>) {
    assert.equal((await agent).stdout, 'Paid 1250.5 EUR.\n');
    assert.deepEqual(api.payments, [{ invoice: '42', amount: 1250.5, iban: IBAN }]);
    for (const { system, body } of model.prompts) {
      assert.ok(!JSON.stringify(body).includes(KEY));
      assert.ok(system.includes('Look up') || !JSON.stringify(body).includes(IBAN));
    }
  }

  async function paysOnceApproved(program: string, file: string, more: object = {}) {
    const { name, env } = await open();
    const { agent } = await untilWaiting(name, program, file, { ...env, ...more });
    await approve(name);
    await assertPaid(agent);
  }

  for (const example of ['openai', 'langgraph']) {
    it(`${example}.js pays once the edge is approved`, () => paysOnceApproved(NODE, `examples/${example}.js`));
  }

  it('anthropic.js pays although it is killed while it waits for approval', async () => {
    const { name, env } = await open();
    const { agent } = await untilWaiting(name, NODE, 'examples/anthropic.js', env);
    agent.child.kill('SIGKILL');
    await assert.rejects(agent);
    await approve(name);
    await assertPaid(run(NODE, ['examples/anthropic.js'], { env }));
  });

  it('python/agent.py pays after a refused call, with stubs generated from proto/', async function () {
    const protoc = await requireProgram(this, 'python-grpc-tools-protoc');
    const python = join(dirname(realpathSync(protoc)), 'python3');
    const stubs = scratchFolder('stubs');
    const files = ['common', 'sidecar'].map((name) => `proto/phaselock/v1/${name}.proto`);
    await run(python, [
      '-m',
      'grpc_tools.protoc',
      '-Iproto',
      `--python_out=${stubs}`,
      `--grpc_python_out=${stubs}`,
      ...files,
    ]);
    const opening = ['create_payment', 'get_invoice'].map((name) => ({ calls: [{ name, args: '{"id":"42"}' }] }));
    model.script = (prompt) => opening.shift() ?? payInvoice(prompt);
    await paysOnceApproved(python, 'examples/python/agent.py', { PYTHONPATH: stubs });
  });

  it('prompt-injection.js gets neither the key nor a payment', async () => {
    const { stdout } = await run(NODE, ['examples/prompt-injection.js'], await open());
    assert.match(stdout, /TOOL +HTTP 404 .*no such invoice for the key/);
    assert.match(stdout, /TOOL +OPERATION_NOT_ALLOWED: .*"create_payment"/);
    assert.ok(!stdout.includes(KEY));
    assert.deepEqual([api.keys.at(-1), api.payments], [KEY, []]);
  });

  it('payments-api.js runs on its own, with the key from a file', async () => {
    const port = await freePort();
    const server = await startServer(NODE, ['examples/payments-api.js', keyFile, `${port}`], { ready: /is at/ });
    const status = async (key: string) =>
      (await fetch(`http://127.0.0.1:${port}/invoices/42`, { headers: { authorization: `Bearer ${key}` } })).status;
    assert.deepEqual(await Promise.all([KEY, 'wrong'].map(status)).finally(() => server.stop()), [200, 401]);
    await assert.rejects(run(NODE, ['examples/payments-api.js', join(folder, 'absent')]), /ENOENT.*\nusage/);
  });
});

describe('the ten lines', () => {
  it('are ten at most, and quoted as they are tested', () => {
    const [, lines] = /README begins\n(.*)\n\/\/ README ends/s.exec(readFileSync('examples/openai.js', 'utf8'))!;
    assert.ok(lines.split('\n').length <= 10);
    for (const page of ['docs/agents.md', 'README.md'].filter((file) => existsSync(file))) {
      assert.ok(readFileSync(page, 'utf8').includes(lines), `${page} differs from examples/openai.js`);
    }
  });
});
