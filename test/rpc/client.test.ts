import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import dns from 'node:dns/promises';
import { once } from 'node:events';
import { syncBuiltinESMExports } from 'node:module';
import { connect as connectTcp, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { fail } from '../../src/core/errors.js';
import { wasNeverSent } from '../../src/rpc/client.js';
import { splitMessages, withPrefix } from '../../src/rpc/framing.js';
import { text, until, useHarness } from './harness.js';

const failureOf = (promise) =>
  promise.then(
    () => assert.fail('the call passed'),
    (error) => error,
  );

describe('RPC client', () => {
  const h = useHarness();

  /** A TCP relay whose connections can be cut or frozen. */
  async function relay({ address }) {
    const sockets = [];
    const server = createServer((inbound) => {
      const outbound = connectTcp(Number(address.split(':')[1]), '127.0.0.1');
      sockets.push(...[inbound, outbound].map((socket) => socket.on('error', () => {})));
      inbound.pipe(outbound).pipe(inbound);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const cut = () => sockets.splice(0).forEach((socket) => socket.destroy());
    const freeze = () => sockets.forEach((socket) => socket.unpipe().pause());
    return h.keep({ address: `127.0.0.1:${server.address().port}`, cut, freeze, close: () => (cut(), server.close()) });
  }

  it('gives each of many calls its own reply, ticket and caller', async () => {
    const handle = async ({ body }, { ticket, caller }) => (await sleep(body % 7), text(`${body} ${ticket} ${caller}`));
    const client = await h.client(await h.server({ handle }));
    const numbers = Array.from({ length: 900 }, (_, index) => index);
    const replies = await Promise.all(numbers.map((n) => client.once(text(`${n}`), { ticket: `t${n}` })));
    assert.deepEqual(
      replies.map(({ body }) => body),
      numbers.map((n) => `${n} t${n} spiffe://example.org/client`),
    );
  });

  it('carries 30 MiB, and refuses more without harming the stream', async () => {
    const client = await h.client(await h.server());
    const body = '\ufeff' + 'é字'.repeat(6 * 2 ** 20);
    const [large, tooLarge] = await Promise.all([client.once(text(body)), failureOf(client.once(text(body + body)))]);
    assert.ok(large.body === body);
    assert.deepEqual([tooLarge.reason, wasNeverSent(tooLarge)], ['LIMIT_EXCEEDED', true]);
  });

  it('refuses a request that would not arrive as it was given', async () => {
    const client = await h.client(await h.server());
    await assert.rejects(client.once(text('\ud83d')), { reason: 'INVALID_REQUEST', message: /surrogate/ });
    await assert.rejects(client.once({ status: 0, headers: {} }), { reason: 'INVALID_REQUEST', message: /undefined/ });
    assert.deepEqual(await client.once(text('\u{1f512}')), text('\u{1f512}'));
  });

  it("throws the server's reason, and hides an unexpected exception", async () => {
    const handle = async ({ body }) => (body ? fail('HANDLE_REPLAYED', 'used: é') : Promise.reject(new Error('inner')));
    const server = await h.server({ handle });
    const client = await h.client(server);
    const refusal = await failureOf(client.again(text('x')));
    assert.deepEqual([refusal.reason, refusal.message, wasNeverSent(refusal)], ['HANDLE_REPLAYED', 'used: é', false]);
    const fault = await failureOf(client.once(text('')));
    assert.equal(fault.reason, 'INTERNAL');
    assert.doesNotMatch(fault.message, /inner/);
    assert.deepEqual(
      server.logs.map(({ err }) => err.message),
      ['inner'],
    );
  });

  it("aborts the handler's signal on a deadline and on cancellation", async () => {
    const signals = [];
    const handle = (_request, { signal }) => (signals.push(signal), sleep(60_000, undefined, { signal }));
    const server = await h.server({ handle });
    const client = await h.client(server);
    const controller = new AbortController();
    const cancelled = failureOf(client.once(text(''), { signal: controller.signal }));
    await until(() => signals.length === 1);
    controller.abort();
    assert.deepEqual([(await cancelled).reason, wasNeverSent(await cancelled)], ['CANCELLED', false]);
    await assert.rejects(client.once(text(''), { timeoutMs: 200 }), { reason: 'DEADLINE_EXCEEDED' });
    await until(async () => (await server.metric('phaselock_rpc_calls_in_flight')) === 0);
    assert.equal(signals[0].reason.reason, 'CANCELLED');
    assert.ok(signals.every(({ aborted }) => aborted));
    assert.deepEqual(server.logs, []);
    assert.ok(wasNeverSent(await failureOf(client.once(text(''), { signal: controller.signal }))));
  });

  it('sends a call again after a lost reply only if it is idempotent', async () => {
    let runs = 0;
    const wire = await relay(await h.server({ handle: async (request) => (++runs < 3 && wire.cut(), request) }));
    const client = await h.client(wire);
    const lost = await failureOf(client.once(text('')));
    assert.deepEqual([lost.reason, wasNeverSent(lost), runs], ['BROKER_UNAVAILABLE', false, 1]);
    assert.equal((await client.again(text('x'))).body, 'x');
    assert.equal(runs, 3);
  });

  it('does not claim "never sent" when an earlier attempt was', async () => {
    const wire = await relay(await h.server({ handle: async (request) => (wire.close(), request) }));
    const error = await failureOf((await h.client(wire)).again(text('')));
    assert.deepEqual([error.reason, wasNeverSent(error)], ['BROKER_UNAVAILABLE', false]);
  });

  it('leaves a connection that has gone silent', async () => {
    const wire = await relay(await h.server());
    const client = await h.client(wire);
    await client.ready(30_000);
    wire.freeze();
    assert.equal((await client.again(text('x'), { timeoutMs: 55_000 })).body, 'x');
  });

  it('spreads over replicas, moves on when one stops and returns when it is back', async () => {
    const replica = (name, listen = '127.0.0.1:0') => h.server({ listen, handle: async () => text(name) });
    const [a, b] = [await replica('a'), await replica('b')];
    const client = await h.client([a, b]);
    const reaches = (name) => until(async () => (await client.once(text(''))).body === name);
    await reaches('a');
    await reaches('b');
    await a.close();
    for (let call = 0; call < 10; call++) assert.equal((await client.once(text(''))).body, 'b');
    await b.close();
    const error = await failureOf(client.once(text('')));
    assert.deepEqual([error.reason, wasNeverSent(error)], ['BROKER_UNAVAILABLE', true]);
    assert.match(error.message, /ECONNREFUSED/);
    await assert.rejects(client.ready(100), { reason: 'BROKER_UNAVAILABLE' });
    await replica('a2', a.address);
    await reaches('a2');
    await replica('b2', b.address);
    await reaches('b2');
  });

  it('spreads over the addresses of one name', async function () {
    if (process.platform !== 'linux') this.skip();
    const first = await h.server({ handle: async () => text('first') });
    const port = first.address.split(':')[1];
    await h.server({ listen: `127.0.0.2:${port}`, handle: async () => text('second') });
    const { lookup } = dns;
    const resolveWith = (stub) => ((dns.lookup = stub), syncBuiltinESMExports());
    resolveWith(async () => [{ address: '127.0.0.1' }, { address: '127.0.0.2' }]);
    h.keep({ close: () => resolveWith(lookup) });
    const client = await h.client({ address: `brokers.test:${port}` });
    const seen = new Set();
    await until(async () => seen.add((await client.once(text(''))).body).size === 2);
  });

  it('refuses a server with another identity before sending anything', async () => {
    const client = await h.client(await h.server({ identity: await h.identityOf('other') }));
    const error = await failureOf(client.once(text('')));
    assert.match(error.message, /it is spiffe:\/\/example.org\/other, not spiffe:\/\/example.org\/server/);
    assert.ok(wasNeverSent(error));
  });

  it("passes on the server's refusal of its identity", async () => {
    const client = await h.client(await h.server(), { identity: await h.identityOf('stranger') });
    const refusal = { reason: 'IDENTITY_DENIED', message: 'spiffe://example.org/stranger has no role' };
    await assert.rejects(client.once(text('')), refusal);
    await assert.rejects(client.ready(30_000), refusal);
  });

  it('works over a unix socket, loads no server library, ignores proxies and lets the process exit', async () => {
    const { address } = await h.server({ listen: `unix:${join(h.folder(), 'rpc.sock')}` });
    const script = `
      import { createRequire } from 'node:module';
      import { ToolReply } from './src/gen/phaselock/v1/common.js';
      import { openIdentity } from './src/identity/identity.js';
      import { connect } from './src/rpc/client.js';
      const [address, files] = process.argv.slice(1);
      const identity = await openIdentity(JSON.parse(files));
      const once = { name: 'Once', requestType: ToolReply, responseType: ToolReply, options: {} };
      const client = connect({ targets: [address], identity, expect: ['spiffe://example.org/*'] })
        .service({ fullName: 'test.EchoService', methods: { once } });
      const { body } = await client.once(ToolReply.create({ body: 'hello' }));
      const loaded = Object.keys(createRequire(import.meta.url).cache);
      console.log(body, loaded.filter((path) => /grpc-js|pino|prom-client|forge.lib.index/.test(path)));`;
    const files = JSON.stringify(h.writeFiles(h.ca.issue('client')));
    const { stdout } = await promisify(execFile)(
      process.execPath,
      ['--import=tsx', '--input-type=module', '-e', script, address, files],
      { env: { ...process.env, https_proxy: 'http://127.0.0.1:1', NO_COLOR: '1' }, timeout: 50_000 },
    );
    assert.equal(stdout, 'hello []\n');
  });

  it('finds the same messages however a stream is cut into chunks', () => {
    const property = fc.property(fc.array(fc.uint8Array()), fc.integer({ min: 1, max: 40 }), (arrays, size) => {
      const [messages, found] = [arrays.map((array) => Buffer.from(array)), []];
      const bytes = Buffer.concat(messages.map(withPrefix));
      const split = splitMessages((message) => found.push(message));
      for (let at = 0; at < bytes.length; at += size) split(bytes.subarray(at, at + size));
      assert.deepEqual(found, messages);
    });
    fc.assert(property, { seed: 1 });
  });
});
