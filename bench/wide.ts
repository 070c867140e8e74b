// Each feature through each interface, at one size and at ten times that size.
import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { credentials, Client, Metadata } from '@grpc/grpc-js';
import Sqlite from 'better-sqlite3';
import { toMessagesRequest } from 'phaselock/anthropic';
import { toChatRequest, toResponsesRequest } from 'phaselock/openai';
import { devId } from '../src/cli/dev/installation.js';
import { AppendRequest, AppendResponse, ExportResponse } from '../src/gen/phaselock/v1/sidecar.js';
import { PHASELOCK } from '../test/support/stack.js';
import { latencies, quantile, residentMib, sampling, time, type Work } from './measure.js';
import { startPhaselock, type Phaselock } from './phaselock.js';
import { benchPolicy } from './policy.js';
import { CHARGE, type Services } from './services.js';
import { text, TEXT_KINDS } from './texts.js';

const MIB = 2 ** 20;

const median = async (work: Work, samples = 100) =>
  (await latencies({ work: sampling(work) }, { samples, warmUp: Math.ceil(samples / 2) })).work.p50_ms;

function print(name: string, unit: string, small: number, large?: number): void {
  const figure = (value: number) => value.toFixed(value < 100 ? 2 : 0).padStart(9);
  const growth = large === undefined ? '' : `${figure(large)}${(large / small).toFixed(1).padStart(7)}x`;
  console.log(`${name.padEnd(64)}${unit.padEnd(5)}${figure(small)}${growth}`);
}

/** An agent with stock grpc-js and unary calls, as one in another language would be. */
function unaryCalls({ stack }: Phaselock, ticket: string) {
  const { cert, key, bundle } = stack.installation.identity('agent');
  const tls = credentials.createSsl(readFileSync(bundle), readFileSync(key), readFileSync(cert));
  const options = {
    'grpc.max_receive_message_length': 32 * MIB,
    'grpc.ssl_target_name_override': 'localhost',
    'grpc.enable_http_proxy': 0,
  };
  const client = new Client(stack.sidecars[0].address, tls, options);
  const metadata = new Metadata();
  metadata.set('phaselock-ticket', ticket);
  const call = (method: string, bytes: Uint8Array, type: { decode(bytes: Buffer): unknown }) =>
    new Promise((resolve, reject) =>
      client.makeUnaryRequest(
        `/phaselock.v1.${method}`,
        () => Buffer.from(bytes),
        (reply) => type.decode(reply),
        {},
        metadata,
        (error, reply) => (error ? reject(error) : resolve(reply)),
      ),
    );
  return {
    append: (message: string) =>
      call(
        'ContextService/Append',
        AppendRequest.encode(AppendRequest.create({ entries: [{ user: { text: message } }] })).finish(),
        AppendResponse,
      ),
    export: () => call('LaneExportService/Export', new Uint8Array(), ExportResponse),
  };
}

async function byContextSize(phaselock: Phaselock): Promise<void> {
  const figures = new Map<string, number[]>();
  for (const items of [200, 2000]) {
    await phaselock.usePolicy({ window: items });
    const { task, ticket } = await phaselock.filled(items);
    const [unary, view] = [unaryCalls(phaselock, ticket), await task.view()];
    const rows: [string, Work, number?][] = [
      ['client: append', () => task.raw.append({ entries: [{ user: { text: text(1024) } }] }), 500],
      ['client: append and export', () => task.user(text(1024))],
      ['client: invoke', () => task.call('charge', CHARGE), 200],
      ['client: transition', phaselock.transition(items), 10],
      ['unary gRPC: append', () => unary.append(text(1024))],
      ['unary gRPC: whole export', () => unary.export(), 30],
      ['adapter: OpenAI Chat Completions', async () => toChatRequest(view, { model: 'm' })],
      ['adapter: OpenAI Responses', async () => toResponsesRequest(view, { model: 'm' })],
      ['adapter: Anthropic Messages', async () => toMessagesRequest(view, { model: 'm', max_tokens: 1 })],
    ];
    for (const [name, work, samples] of rows)
      figures.set(name, [...(figures.get(name) ?? []), await median(work, samples)]);
  }
  for (const [name, [small, large]] of figures) print(`${name}, 200 | 2,000 items`, 'ms', small, large);
}

/** The longest that another task waits for a small call while `work` runs. The median of several runs. */
async function stall(phaselock: Phaselock, work: Work): Promise<number> {
  const { task } = await phaselock.open();
  const worst: number[] = [];
  for (let run = 0; run < 5; run++) {
    const timed = (await work()) as () => Promise<unknown>;
    const state = { running: true, longest: 0 };
    const large = timed().finally(() => (state.running = false));
    while (state.running) state.longest = Math.max(state.longest, await time(() => task.call('charge', CHARGE)));
    await large;
    worst.push(state.longest);
  }
  return quantile(worst, 0.5);
}

async function byItemSize(phaselock: Phaselock): Promise<void> {
  const inNewTask = (act: (task: Awaited<ReturnType<Phaselock['open']>>['task']) => () => Promise<unknown>): Work => {
    let last: { close(): Promise<unknown> } | undefined;
    return async () => {
      await last?.close();
      const { task } = await phaselock.open();
      last = task;
      await task.view();
      return act(task);
    };
  };
  for (const kind of TEXT_KINDS) {
    const append = (bytes: number) =>
      inNewTask((task) =>
        (
          (message) => () =>
            task.user(message)
        )(text(bytes, kind)),
      );
    const invoke = (bytes: number) => inNewTask((task) => () => task.call('fetch', { bytes, kind }));
    for (const [name, work] of Object.entries({ 'append and export': append, 'invoke, result': invoke })) {
      print(
        `${name} of ${kind}, 0.1 | 1 MiB`,
        'ms',
        await median(work(Math.round(MIB / 10)), 10),
        await median(work(MIB), 10),
      );
      print(`  longest invoke of another task meanwhile, 1 MiB`, 'ms', await stall(phaselock, work(MIB)));
    }
  }
  print(
    'longest invoke of another task during a transition of 2,000',
    'ms',
    await stall(phaselock, phaselock.transition(2000)),
  );
}

async function byLoadOnBroker(phaselock: Phaselock): Promise<void> {
  const { stack, orchestrator } = phaselock;
  await phaselock.usePolicy({ window: 20 });
  const [invoke, turn] = [await phaselock.caller(), await phaselock.conversation(20)];
  const sample = async () => ({
    invoke: await median(invoke, 500),
    turn: await median(turn, 500),
    'list 100 tasks': await median(() => orchestrator.listTasks()),
  });
  const compare = (what: string, before: Record<string, number>, after: Record<string, number>) => {
    for (const name in before) print(`${name}, ${what}`, 'ms', before[name], after[name]);
  };
  const openTasks = (count: number) =>
    Promise.all(
      Array.from({ length: 50 }, async () => {
        for (let opened = 0; opened < count / 50; opened++) await phaselock.filled(1);
      }),
    );

  await openTasks(1000);
  const [few, memory] = [await sample(), residentMib(stack.brokers[0].child.pid)];
  await openTasks(9000);
  const many = await sample();
  compare('1,000 | 10,000 live tasks', few, many);
  print('broker memory, 1,000 | 10,000 live tasks', 'MiB', memory, residentMib(stack.brokers[0].child.pid));

  // Spent handles of other sessions, with random digests as real ones have. Making them through the API would take long.
  const database = new Sqlite(stack.brokers[0].settings.database.sqlite);
  await stack.brokers[0].kill('SIGTERM');
  database.exec(`
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
    INSERT INTO handles (digest, session, epoch, phase, policy, grant_name, audience, secret, secret_version, issued_at, expires_at, state)
    SELECT 'hmac-sha256:' || lower(hex(randomblob(32))), 'other' || (i / 100), epoch, phase, policy, grant_name, audience,
      secret, secret_version, issued_at, expires_at, 'CONSUMED' FROM n, (SELECT * FROM handles LIMIT 1)`);
  database.close();
  await stack.brokers[0].start();
  await median(invoke, 2000);
  compare('before | after a million more ledger rows', many, await sample());
}

async function byPolicySize(phaselock: Phaselock, services: Services): Promise<void> {
  const figures = [];
  for (const extraTools of [50, 500]) {
    const file = phaselock.stack.installation.path('wide.yaml');
    writeFileSync(file, benchPolicy(services, { window: 20, extraTools }));
    await phaselock.usePolicy({ window: 20, extraTools });
    figures.push({
      invoke: await median(await phaselock.caller()),
      turn: await median(await phaselock.conversation(20)),
      'policy check': await median(() => command(phaselock, 'policy', 'check', file), 10),
    });
  }
  for (const name in figures[0])
    print(`${name}, 50 | 500 tools, all granted at once`, 'ms', figures[0][name], figures[1][name]);
}

function command({ stack }: Phaselock, ...args: string[]) {
  const { cert, key, bundle } = stack.installation.identity('orchestrator');
  const broker = {
    PHASELOCK_BROKER: stack.brokers[0].address,
    PHASELOCK_BROKER_ID: devId('broker'),
    PHASELOCK_TENANT: 'bench',
  };
  const env = { ...broker, PHASELOCK_CERT: cert, PHASELOCK_KEY: key, PHASELOCK_BUNDLE: bundle };
  return promisify(execFile)(process.execPath, [PHASELOCK, ...args], { env, maxBuffer: 256 * MIB });
}

async function commands(phaselock: Phaselock): Promise<void> {
  const { installation, sidecars } = phaselock.stack;
  print('phaselock --help', 'ms', await median(() => command(phaselock, '--help'), 10));
  const { name } = await phaselock.open();
  print('phaselock task describe', 'ms', await median(() => command(phaselock, 'task', 'describe', name), 10));
  const restart: Work = async () => {
    await sidecars[0].kill('SIGTERM');
    return async () => {
      await sidecars[0].start();
      while (!(await fetch(`${sidecars[0].adminUrl}/readyz`)).ok);
    };
  };
  print('sidecar, from its start until it is ready', 'ms', await median(restart, 10));

  const file = installation.path('evidence.jsonl');
  const exportMs = await time(() => command(phaselock, 'evidence', 'export', '--out', file));
  const events = readFileSync(file).reduce((lines, byte) => lines + Number(byte === 10), 0);
  const verifyMs = await time(() =>
    command(phaselock, 'evidence', 'verify', file, '--trust', installation.path('keys', 'trust.json')),
  );
  print(`phaselock evidence export, ${events} events`, '/s', (1000 * events) / exportMs);
  print(`phaselock evidence verify, ${events} events`, '/s', (1000 * events) / verifyMs);
}

export async function goWide(services: Services): Promise<void> {
  const phaselock = await startPhaselock(services, {});
  await byContextSize(phaselock);
  await byItemSize(phaselock);
  await byLoadOnBroker(phaselock);
  await commands(phaselock);
  await byPolicySize(phaselock, services);
  await phaselock.stop();
}
