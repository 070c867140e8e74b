import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openContextStore, storeConfig } from '../../../src/context/store/open.js';
import { requireProgram } from '../../support/programs.js';
import { startRedis, startRedisCluster, startRedisSentinel } from '../../support/redis.js';
import { serverCertificate } from '../../support/server-certificate.js';
import { eventually, scratchFolder } from '../../support/server-process.js';
import { startTcpProxy } from '../../support/tcp-proxy.js';
import { appendOf, box, newScope, state, swapOf } from './contract.js';

const UNAVAILABLE = { reason: 'STORE_UNAVAILABLE' };

describe('Redis context store under faults', () => {
  const cleanups: (() => unknown)[] = [];
  let scope: string;
  before(function () {
    return requireProgram(this, 'redis-server');
  });
  beforeEach(() => (scope = newScope()));
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0)) await cleanup();
  });

  async function started<T extends { stop(): unknown }>(starting: Promise<T>): Promise<T> {
    const server = await starting;
    cleanups.unshift(() => server.stop());
    return server;
  }
  async function open(config: object, more = {}) {
    const store = await openContextStore(storeConfig.parse({ redis: { ...config, ...more } }));
    cleanups.unshift(() => store.close());
    return store;
  }
  async function connect(config: object, more = {}) {
    const store = await open(config, more);
    await eventually(() => store.peek(scope));
    return store;
  }
  const failsWith = (call: () => Promise<unknown>, message: RegExp) =>
    eventually(() => assert.rejects(call, { ...UNAVAILABLE, message }));

  const SINGLE_NODES = [
    ['one server', () => startRedis()],
    ['a cluster', () => startRedisCluster({ size: 1 })],
  ] as const;
  for (const [title, start] of SINGLE_NODES) {
    it(`[T27] never repeats a write whose reply is lost, nor calls it a conflict (${title})`, async () => {
      const { nodes, config } = await started<any>(start());
      const proxy = await started(startTcpProxy(nodes[0].port));
      await nodes[0].command('CONFIG', 'SET', 'cluster-announce-port', proxy.port);
      const store = await connect(config, { url: `redis://phaselock@127.0.0.1:${proxy.port}`, timeoutMs: 2000 });
      const other = await connect(config);

      // The connection breaks only once another sidecar has built on the write.
      const lost = proxy.loseReply('hang', 'event 1');
      const unanswered = assert.rejects(store.append(scope, appendOf(1)), UNAVAILABLE);
      await lost;
      assert.equal(await other.append(scope, appendOf(2)), 'COMMITTED');
      proxy.cutAll();
      await unanswered;
      assert.deepEqual(await eventually(() => store.read(scope)), { ...state(2), boxes: [box(1), box(2)] });

      for (const [loss, sequence] of [
        ['cut', 1],
        ['hang', 2],
      ] as const) {
        const swap = swapOf({ state: state(2 + sequence), expected: 'anything', sequence, tokenDigest: loss });
        void proxy.loseReply(loss, swap.state.outbox);
        await assert.rejects(store.swap(scope, swap), UNAVAILABLE);
        assert.equal(await eventually(() => store.settle(scope, { sequence, digest: loss }, 1000)), 'COMMITTED');
        assert.equal(await store.swap(scope, swap), 'COMMITTED');
      }
    });

    it(`starts while Redis is down, queues nothing, and recovers each time (${title})`, async () => {
      const { nodes, config } = await started<any>(start());
      await nodes[0].kill();
      const store = await open(config);
      await assert.rejects(store.append(scope, appendOf(1)), UNAVAILABLE);
      await nodes[0].restart();
      assert.equal(await eventually(() => store.peek(scope)), undefined);
      await store.append(scope, appendOf(1));
      await nodes[0].restart();
      assert.deepEqual(await eventually(() => store.peek(scope)), state(1));
      await nodes[0].command('SCRIPT', 'FLUSH');
      assert.deepEqual(await store.peek(scope), state(1));
    });
  }

  it('needs no files on a loopback server whose password is in its URL', async () => {
    const redis = await started(startRedis());
    await redis.command('ACL', 'SETUSER', 'phaselock', '>p@ss');
    const store = await connect({ url: redis.url.replace('@', ':p%40ss@') });
    assert.equal(await store.append(scope, appendOf(1)), 'COMMITTED');
  });

  it('follows a Sentinel failover under the same id', async () => {
    const { nodes, sentinel, config } = await started(startRedisSentinel());
    const store = await connect(config);
    await store.append(scope, appendOf(1));
    await eventually(async () => assert.equal(await nodes[1].command('DBSIZE'), 2));
    await nodes[0].kill();
    assert.equal(await eventually(() => store.append(scope, appendOf(2))), 'COMMITTED');
    const later = await connect(config);
    assert.equal(later.id, store.id);
    assert.deepEqual(await later.read(scope), { ...state(2), boxes: [box(1), box(2)] });
    // The client tries to say which library it is, and does without.
    for (const denial of await sentinel.command('ACL', 'LOG')) assert.ok(denial.includes('client|setinfo'));
  });

  it('follows a failover in a cluster', async () => {
    const { nodes, config } = await started(
      startRedisCluster({ replica: true, settings: ['cluster-node-timeout 3000'] }),
    );
    const [primary, , , replica] = nodes;
    const store = await connect(config);
    while ((await primary.command('CLUSTER', 'KEYSLOT', scope)) > 5000) scope = newScope();
    await store.append(scope, appendOf(1));
    await eventually(async () => assert.equal(await replica.command('DBSIZE'), 2));
    await primary.kill();
    assert.equal(await eventually(() => store.append(scope, appendOf(2))), 'COMMITTED');
    assert.deepEqual(await store.read(scope), { ...state(2), boxes: [box(1), box(2)] });
  });

  it('[R14] sends no plaintext to an announced address beyond loopback', async () => {
    // This address is not loopback, yet leads to the same servers.
    const host = '0.0.0.0';
    for (const { config } of await Promise.all([
      started(startRedisSentinel({ host })),
      started(startRedisCluster({ size: 1, host })),
    ])) {
      const unsafe = await connect(config, { unsafePlaintext: true });
      const store = await open(config);
      await failsWith(() => store.append(scope, appendOf(1)), /PLAINTEXT_BEYOND_LOOPBACK/);
      assert.equal(await unsafe.peek(scope), undefined);
    }
  });

  it("[R14] verifies the server's certificate and name", async () => {
    const { config } = await started(startRedis({ tls: true }));
    const stranger = await open(config, { caFile: (await serverCertificate()).cert });
    await failsWith(() => stranger.peek(scope), /SELF_SIGNED/);
    const misnamed = await open(config, { serverName: 'other.invalid' });
    await failsWith(() => misnamed.peek(scope), /ALTNAME/);
    await assert.rejects(open(config, { caFile: config.passwordFile }), { name: 'UsageError' });
  });

  it('[R14] names a wrong password, and takes a new one without a restart', async () => {
    const redis = await started(startRedis());
    const passwordFile = join(scratchFolder('password'), 'password');
    writeFileSync(passwordFile, 'wrong');
    const store = await open(redis.config, { passwordFile });
    await failsWith(() => store.peek(scope), /WRONGPASS/);
    await redis.command('ACL', 'SETUSER', 'phaselock', '>next');
    writeFileSync(passwordFile, 'next\r\n');
    assert.equal(await eventually(() => store.append(scope, appendOf(1))), 'COMMITTED');
  });

  it('[R14] keeps namespaces apart, and lets an ACL confine a user to one', async () => {
    const redis = await started(startRedis());
    const [one, other] = [await connect(redis.config), await connect(redis.config, { namespace: 'other' })];
    await one.append(scope, appendOf(1));
    assert.notEqual(one.id, other.id);
    assert.equal(await other.peek(scope), undefined);
    await redis.command('ACL', 'SETUSER', 'phaselock', 'resetkeys', '~phaselock:other:*');
    await assert.rejects(one.peek(scope), { ...UNAVAILABLE, message: /NOPERM/ });
  });

  it('refuses an append whole when Redis is full, and can still remove', async () => {
    const redis = await started(startRedis());
    const store = await connect(redis.config);
    await store.append(scope, appendOf(1));
    await redis.command('CONFIG', 'SET', 'maxmemory', 1);
    await assert.rejects(store.append(scope, appendOf(2)), { ...UNAVAILABLE, message: /OOM/ });
    assert.deepEqual(await store.read(scope), { ...state(1), boxes: [box(1)] });
    assert.equal(await store.remove(scope), 0);
  });
});

describe('Redis settings', () => {
  for (const [redis, message] of [
    [{ url: 'redis://u:planted@cache.invalid' }, /unsafePlaintext/],
    [{ url: 'redis://127.0.0.1.invalid' }, /unsafePlaintext/],
    [{ url: ['redis://localhost', 'redis://cache.invalid'], cluster: true }, /unsafePlaintext/],
    [{ url: ['rediss://localhost', 'redis://localhost'], cluster: true }, /same scheme/],
    [{ url: ['redis://localhost:1', 'redis://localhost:2'] }, /only with sentinel or cluster/],
    [{ url: 'redis://localhost', caFile: 'ca.pem' }, /TLS settings/],
    [{ url: 'redis://localhost/2' }, /namespace/],
    [{ url: 'localhost:6379' }, /must be rediss:/],
    [{ url: 'redis://localhost', namespace: '{a}' }, /letters/],
  ] as const) {
    it(`refuses ${JSON.stringify(redis)}`, () => {
      const { error } = storeConfig.safeParse({ redis });
      assert.match(error!.issues[0].message, message);
      assert.doesNotMatch(error!.message, /planted/);
    });
  }
});
