import assert from 'node:assert/strict';
import { execFile, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { fail } from '../../src/core/errors.js';
import { CallFrame, ExchangeRequest, ExchangeResponse } from '../../src/gen/phaselock/v1/batch.js';
import { ApplyResponse, PhaseTransitionServiceDefinition } from '../../src/gen/phaselock/v1/sidecar.js';
import { withPrefix } from '../../src/rpc/framing.js';
import { EXCHANGE_PATH } from '../../src/rpc/protocol.js';
import { bind } from '../../src/rpc/service.js';
import { requireProgram } from '../support/programs.js';
import { encoded, ONCE, onlyClients, stockClient, text, until, useHarness } from './harness.js';

const withReason =
  (reason, message = /./) =>
  (error) => {
    assert.equal(error.metadata.get('phaselock-reason')[0], reason, error.message);
    assert.match(error.details, message);
    return true;
  };

describe('RPC server', () => {
  const h = useHarness();
  const stock = (server, path = 'client', options = {}) =>
    h.keep(stockClient(server, h.ca.issue(path), h.ca.bundle, options));

  /** A handler that holds its calls until they are released. */
  function holding() {
    const calls = [];
    let release;
    const released = new Promise((resolve) => (release = resolve));
    h.keep({ close: release });
    return { calls, release, handle: async (request, call) => (calls.push(call), await released, request) };
  }

  const transitions = (authorize = onlyClients) => {
    const verdict = { control: 'CONTROL_STATUS_FAIL', reason: 'TOKEN_REPLAY' };
    const refuse = async () => fail('TASK_CLOSED', 'the task is closed');
    return bind(PhaseTransitionServiceDefinition, authorize, {
      ...Object.fromEntries(Object.keys(PhaseTransitionServiceDefinition.methods).map((name) => [name, refuse])),
      apply: async () => ApplyResponse.create({ result: { verdict } }),
    });
  };

  it('serves a stock unary call with its ticket and deadline', async () => {
    const handle = async (_request, { ticket, deadline }) => text(`${ticket} ${deadline < Date.now() + 100_000}`);
    const server = await h.server({ handle });
    const reply = await stock(server).unary(
      ONCE,
      encoded(''),
      { 'phaselock-ticket': 't' },
      { deadline: Date.now() + 50_000 },
    );
    assert.deepEqual(reply, Buffer.from(encoded('t true')));
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
  });

  for (const [name, bytes, reason, message] of [
    ['a truncated message', [0x1a, 9, 1], 'INVALID_REQUEST', /not a valid protobuf/],
    ['bytes after a zero tag', [0, 1, 2], 'INVALID_REQUEST', /not a valid protobuf/],
    ['invalid UTF-8', [0x1a, 2, 0xc3, 0x28], 'INVALID_REQUEST', /UTF-8/],
    ['too many fields', Buffer.alloc(1_500_000, '\x12\0'), 'LIMIT_EXCEEDED', /fields/],
    ['a message just too large', encoded('x'.repeat(2_000_000)), 'LIMIT_EXCEEDED', /larger than 2000000/],
    ['a message far too large', encoded('x'.repeat(4_000_000)), 'LIMIT_EXCEEDED', /larger than 2000000/],
  ] as const) {
    it(`refuses ${name} with ${reason}`, async () => {
      const server = await h.server({ limits: { messageBytes: 2_000_000 }, handle: assert.fail });
      await assert.rejects(stock(server).unary(ONCE, Buffer.from(bytes)), withReason(reason, message));
      await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
    });
  }

  it('refuses a compressed request', async () => {
    const client = stock(await h.server(), 'client', { 'grpc.default_compression_algorithm': 2 });
    await assert.rejects(client.unary(ONCE, encoded('x')), withReason('INVALID_REQUEST', /compressed/));
  });

  it('[H7] denies a valid SVID without a role everything, health included', async () => {
    const client = stock(await h.server(), 'stranger');
    for (const path of [ONCE, '/grpc.health.v1.Health/Check']) {
      await assert.rejects(client.unary(path, []), withReason('IDENTITY_DENIED'));
    }
  });

  it("[H7] does not let one service's caller into another through a frame", async () => {
    const closed = transitions(() => fail('IDENTITY_DENIED', 'not for this peer'));
    const open = bind({ fullName: 'test.Open', methods: {} }, onlyClients, {});
    const client = await h.client(await h.server({ services: [closed, open] }));
    await client.ready(30_000);
    const request = PhaseTransitionServiceDefinition.methods.apply.requestType.create();
    await assert.rejects(client.service(PhaseTransitionServiceDefinition).apply(request), {
      reason: 'IDENTITY_DENIED',
    });
    await assert.rejects(client.once(text('')), { reason: 'INVALID_REQUEST', message: /no method/ });
  });

  for (const [limits, body] of [
    [{ calls: 2 }, ''],
    [{ streams: 2 }, ''],
    [{ messageBytes: 2500, bytesInFlight: 2500 }, 'x'.repeat(1000)],
  ]) {
    it(`answers OVERLOADED past ${JSON.stringify(limits)}, and recovers`, async () => {
      const { handle, release } = holding();
      const client = await h.client(await h.server({ limits, handle }));
      const held = [client.once(text(body)), client.once(text(body))];
      await assert.rejects(client.once(text(body)), { reason: 'OVERLOADED', retryable: true });
      release();
      await Promise.all(held);
      assert.equal((await client.once(text('x'))).body, 'x');
    });
  }

  it('counts requests that are still arriving against the bytes in flight', async () => {
    const server = await h.server({ limits: { messageBytes: 1_000_000, bytesInFlight: 1_000_000 } });
    const session = connectHttp2(`https://${server.address}`, {
      ...h.ca.issue('client'),
      ca: h.ca.bundle,
      servername: 'localhost',
    });
    const upload = () => {
      const stream = session.request({ ':method': 'POST', ':path': ONCE, 'content-type': 'application/grpc' });
      stream.on('error', () => {}).write(withPrefix(Buffer.alloc(900_000)).subarray(0, 700_000));
      return stream;
    };
    upload();
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 700_000);
    const [headers] = await once(upload(), 'response');
    assert.equal(headers['phaselock-reason'], 'OVERLOADED');
    session.destroy();
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
  });

  it('refuses connections past the limit, and says so', async () => {
    const server = await h.server({ limits: { connections: 1 } });
    await (await h.client(server)).ready(30_000);
    await assert.rejects((await h.client(server)).once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    assert.equal(server.logs[0].cause, '1 connections are open');
  });

  it('serves Exchange to a stock client, and ends it on a repeated id', async () => {
    const { handle, release } = holding();
    const client = stock(await h.server({ handle }));
    const frame = CallFrame.create({ id: 7, method: ONCE, payload: Buffer.from(encoded('x')) });
    const send = (...frames) => client.stream(EXCHANGE_PATH).end(ExchangeRequest.encode({ frames }).finish());
    await assert.rejects(send(frame, frame).toArray(), withReason('INVALID_REQUEST', /still in flight/));
    release();
    const replies = (await send(frame).toArray()).flatMap((bytes) => ExchangeResponse.decode(bytes).frames);
    assert.deepEqual(replies, [{ id: 7, payload: frame.payload, reason: '', message: '' }]);
  });

  it('ends Exchange at a message that is too large or malformed, and holds nothing of it', async () => {
    const server = await h.server({ limits: { messageBytes: 200_000 } });
    const send = (bytes: Buffer) => stock(server).stream(EXCHANGE_PATH).end(bytes).toArray();
    await assert.rejects(send(Buffer.alloc(1_000_000)), withReason('LIMIT_EXCEEDED', /larger than 200000/));
    await assert.rejects(send(Buffer.from([0x0a, 9, 1])), withReason('INVALID_REQUEST', /not a valid protobuf/));
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
  });

  it('cuts off a peer that sends and never reads', async () => {
    const server = await h.server();
    const stream = stock(server)
      .stream(EXCHANGE_PATH)
      .on('error', () => {});
    const frames = (batch) =>
      Array.from({ length: 1000 }, (_, index) => CallFrame.create({ id: batch * 1000 + index }));
    for (let batch = 0; batch < 60; batch++) stream.write(ExchangeRequest.encode({ frames: frames(batch) }).finish());
    await until(() => server.logs.some(({ cause }) => cause === 'it does not read its replies'));
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
  });

  /** Starts a request and never reads its reply. */
  function stalling(server, path, bytes, headers = {}) {
    const session = connectHttp2(`https://${server.address}`, {
      ...h.ca.issue('client'),
      ca: h.ca.bundle,
      servername: 'localhost',
    });
    h.keep({ close: () => session.destroy() });
    const stream = session
      .on('error', () => {})
      .request({ ':method': 'POST', ':path': path, 'content-type': 'application/grpc', ...headers });
    stream
      .on('error', () => {})
      .pause()
      .write(bytes);
    return stream;
  }
  const oneFrame = withPrefix(
    Buffer.from(ExchangeRequest.encode({ frames: [CallFrame.create({ id: 1, method: ONCE })] }).finish()),
  );
  const largeReply = async () => text('x'.repeat(900_000));
  const REFLECTION = '/grpc.reflection.v1.ServerReflection/ServerReflectionInfo';

  it('cancels the calls of an Exchange that passes its deadline, though its client keeps it open', async () => {
    const { calls, handle } = holding();
    stalling(await h.server({ handle }), EXCHANGE_PATH, oneFrame, { 'grpc-timeout': '200m' }).resume();
    await until(() => calls[0]?.signal.aborted);
  });

  it('serves others while one identity leaves a whole budget of replies unread', async () => {
    const server = await h.server({
      limits: { messageBytes: 1_000_000, bytesInFlight: 1_000_000 },
      handle: largeReply,
    });
    const [same, other] = [
      await h.client(server),
      await h.client(server, { identity: await h.identityOf('other/client') }),
    ];
    const stream = stalling(server, EXCHANGE_PATH, oneFrame);
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) > 900_000);
    stream.write(oneFrame);
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) > 1_800_000);
    await assert.rejects(same.once(text('')), { reason: 'OVERLOADED' });
    assert.equal((await other.once(text(''))).body.length, 900_000);
  });

  it('keeps calls and connections for others when one identity takes all it can', async () => {
    const { calls, handle, release } = holding();
    const server = await h.server({ limits: { calls: 4, connections: 4 }, handle });
    const greedy = [await h.client(server), await h.client(server), await h.client(server)];
    const held = [...greedy, greedy[0]].map((client) => client.once(text('')));
    await until(() => calls.length === 4);
    await assert.rejects(greedy[1].once(text('')), { reason: 'OVERLOADED' });
    await assert.rejects((await h.client(server)).once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    const other = await h.client(server, { identity: await h.identityOf('other/client') });
    await other.ready(30_000);
    held.push(other.once(text('')));
    await until(() => calls.length === 5);
    release();
    await Promise.all(held);
  });

  for (const [what, start] of Object.entries({
    'a batched reply unread': (server) => stalling(server, EXCHANGE_PATH, oneFrame),
    'a unary reply unread': (server) => stalling(server, ONCE, withPrefix(Buffer.alloc(0))).end(),
    'a request unfinished': (server) => stalling(server, ONCE, oneFrame.subarray(0, 8)),
  })) {
    it(`cuts off a peer that leaves ${what}, and not one that waits for its call`, async () => {
      const { calls, handle, release } = holding();
      const server = await h.server({
        limits: { stallMs: 300 },
        handle: (request, call) => (request.body ? handle(request, call) : largeReply()),
      });
      const waiting = [(await h.client(server)).once(text('x')), stock(server).unary(ONCE, encoded('x'))];
      await until(() => calls.length === 2);
      start(server);
      await until(() => server.logs.some(({ cause }) => /has stopped/.test(cause)));
      release();
      await Promise.all(waiting);
      await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
    });
  }

  it('cuts off a peer that leaves reflection unread, and limits what it may ask', async () => {
    const server = await h.server({ services: [transitions()], limits: { stallMs: 300 } });
    const symbol = 'phaselock.v1.PhaseTransitionService';
    const request = withPrefix(Buffer.from([0x22, symbol.length, ...Buffer.from(symbol)]));
    stalling(server, REFLECTION, Buffer.concat(Array(300).fill(request)));
    await until(() => server.logs.some(({ cause }) => /has stopped/.test(cause)));
    await until(async () => (await server.metric('phaselock_rpc_in_flight_bytes')) === 0);
    await assert.rejects(
      stock(server).stream(REFLECTION).end(Buffer.alloc(20_000)).toArray(),
      withReason('LIMIT_EXCEEDED'),
    );
  });

  it('finishes calls in flight when it closes, batched and unary', async () => {
    const { calls, handle, release } = holding();
    const server = await h.server({ handle });
    const client = await h.client(server);
    const body = 'x'.repeat(3_000_000);
    const replies = Promise.all([client.once(text(body)), stock(server).unary(ONCE, encoded(body))]);
    await until(() => calls.length === 2);
    let closed = false;
    const closing = server.close().then(() => (closed = true));
    await assert.rejects((await h.client(server)).once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    assert.deepEqual([closed, ...calls.map(({ signal }) => signal.aborted)], [false, false, false]);
    release();
    const [batched, unary] = await replies;
    assert.ok(batched.body === body && unary.equals(encoded(body)));
    await closing;
  });

  it('gives up on a call that outlasts the drain', async () => {
    const { calls, handle } = holding();
    const server = await h.server({ handle, limits: { drainMs: 50 } });
    const refused = assert.rejects((await h.client(server)).once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    await until(() => calls.length === 1);
    await server.close();
    await refused;
    await until(() => calls[0].signal.aborted);
  });

  it('fails no call while replicas restart in turn under load', async () => {
    let runs = 0;
    const handle = async (request) => (runs++, request);
    const replicas = [await h.server({ handle }), await h.server({ handle })];
    const client = await h.client(replicas);
    let [running, calls] = [true, 0];
    const callers = Promise.all(
      Array.from({ length: 8 }, async () => {
        for (; running; calls++) await client.once(text(''));
      }),
    );
    for (const index of [0, 1, 0, 1]) {
      await until(() => replicas[index].metric('phaselock_rpc_calls_total'));
      await replicas[index].close();
      replicas[index] = await h.server({ handle, listen: replicas[index].address });
    }
    running = false;
    await callers;
    assert.equal(runs, calls);
  });

  it("takes over a dead process's socket file, but not a live one's", async () => {
    const path = join(h.folder(), 'rpc.sock');
    spawnSync(process.execPath, [
      '-e',
      `net.createServer().listen(process.argv[1], () => process.kill(process.pid, 9))`,
      path,
    ]);
    const server = await h.server({ listen: `unix:${path}` });
    await assert.rejects(h.server({ listen: `unix:${path}` }), { name: 'UsageError', message: /EADDRINUSE/ });
    assert.equal((await (await h.client(server)).once(text('x'))).body, 'x');
  });

  it('counts calls by method, verdict and reason, a returned verdict too', async () => {
    const server = await h.server({ services: [transitions()] });
    const client = stock(server);
    await client.unary('/phaselock.v1.PhaseTransitionService/Apply', []);
    await assert.rejects(client.unary('/phaselock.v1.PhaseTransitionService/Reset', []));
    const metrics = await server.registry.metrics();
    assert.match(metrics, /calls_total{method="PhaseTransitionService\/Apply",verdict="FAIL",reason="TOKEN_REPLAY"} 1/);
    assert.match(
      metrics,
      /seconds_count{method="PhaseTransitionService\/Reset",verdict="FAIL",reason="TASK_CLOSED"} 1/,
    );
  });

  it('answers grpcurl: reflection, health and ErrorInfo', async function () {
    const grpcurl = await requireProgram(this, 'grpcurl');
    const { address } = await h.server({ services: [transitions()] });
    const run = (who, ...args) => {
      const { cert, key, bundle } = h.writeFiles(h.ca.issue(who));
      const target = address.replace('127.0.0.1', 'localhost');
      return promisify(execFile)(grpcurl, ['-cert', cert, '-key', key, '-cacert', bundle, target, ...args]);
    };
    const { stdout } = await run('client', 'list');
    assert.equal(stdout, 'grpc.health.v1.Health\nphaselock.v1.BatchService\nphaselock.v1.PhaseTransitionService\n');
    assert.match((await run('client', 'describe')).stdout, /rpc Apply/);
    assert.match((await run('client', 'grpc.health.v1.Health/Check')).stdout, /"SERVING"/);
    assert.match((await run('client', 'phaselock.v1.PhaseTransitionService/Apply')).stdout, /TOKEN_REPLAY/);
    await assert.rejects(run('client', 'phaselock.v1.PhaseTransitionService/Reset'), ({ stderr }) => {
      assert.match(stderr, /FailedPrecondition/);
      assert.deepEqual(JSON.parse(stderr.slice(stderr.indexOf('{'))), {
        '@type': 'type.googleapis.com/google.rpc.ErrorInfo',
        reason: 'TASK_CLOSED',
        domain: 'phaselock',
        metadata: { control: 'FAIL', finding: 'FINDING', retryable: 'false' },
      });
      return true;
    });
    await assert.rejects(run('stranger', 'list'), { stderr: /has no role/ });
  });
});
