import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { startWorkloadApi } from '../support/workload-api.js';
import { text, until, useHarness } from './harness.js';

describe('rotation under load', () => {
  const h = useHarness();

  /** Returns once the identity has changed. */
  const changing = (identity, change) =>
    new Promise((resolve) => {
      const stop = identity.subscribe(() => (stop(), resolve()));
      change();
    });

  const SOURCES = {
    async 'the Workload API'(svid, bundle) {
      const api = h.keep(await startWorkloadApi(`unix://${join(h.folder(), 'api.sock')}`));
      api.publish([{ ...svid, bundle }]);
      const identity = await h.open({ socket: api.socket });
      return { identity, update: (next, roots) => changing(identity, () => api.publish([{ ...next, bundle: roots }])) };
    },
    async 'half-written files'(svid, bundle) {
      const files = h.writeFiles(svid, bundle);
      let faults = 0;
      const identity = await h.open(files, () => faults++);
      async function update({ cert, key }, roots) {
        const seen = faults;
        writeFileSync(files.cert, cert);
        await until(() => faults > seen);
        await changing(identity, () => (writeFileSync(files.key, key), writeFileSync(files.bundle, roots)));
      }
      return { identity, update };
    },
  };

  for (const [name, source] of Object.entries(SOURCES)) {
    it(`fails no call through SVIDs of a few seconds and a change of CA, from ${name}`, async () => {
      const [old, next] = [h.ca, new DevAuthority('example.org')];
      const issue = (ca, path) => ca.issue(path, { lifetimeMs: 7000 });
      const paths = ['server', 'client'];
      const ends = await Promise.all(paths.map((path) => source(issue(old, path), old.bundle)));
      const firstExpiry = Math.max(...ends.map(({ identity }) => identity.expiresAt));
      let runs = 0;
      const server = await h.server({ identity: ends[0].identity, handle: (request) => sleep(runs++ % 5, request) });
      const client = await h.client(server, { identity: ends[1].identity });

      const failures = [];
      let [running, calls] = [true, 0];
      const callers = Array.from({ length: 16 }, async () => {
        for (; running; calls++) await client.once(text('x')).catch((error) => failures.push(error.message));
      });
      h.keep({ close: () => (running = false) });
      async function rotate(ca, roots) {
        await Promise.all(ends.map(({ update }, index) => update(issue(ca, paths[index]), roots)));
        const after = calls + 200;
        await until(() => calls > after);
        await sleep(300);
      }
      await rotate(old, old.bundle + next.bundle);
      await rotate(next, old.bundle + next.bundle);
      await rotate(next, old.bundle + next.bundle);
      do await rotate(next, next.bundle);
      while (Date.now() < firstExpiry + 500);
      running = false;
      await Promise.all(callers);

      assert.deepEqual(failures, []);
      assert.equal(runs, calls);
      await until(async () => (await server.metric('phaselock_rpc_connections')) <= 1);
      await assert.rejects((await h.client(server)).once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    });
  }

  for (const side of ['server', 'client']) {
    it(`a ${side} cuts a call in flight when its peer's root is removed`, async () => {
      const other = new DevAuthority('example.org');
      const [own, both] = [h.ca.issue(side), h.ca.bundle + other.bundle];
      const { identity, update } = await SOURCES['the Workload API'](own, both);
      const peer = await h.open(h.writeFiles(other.issue(side === 'server' ? 'client' : 'server'), both));
      const signals = [];
      const handle = (request, { signal }) => (signals.push(signal), once(signal, 'abort').then(() => request));
      const server = await h.server({ identity: side === 'server' ? identity : peer, handle });
      const client = await h.client(server, { identity: side === 'server' ? peer : identity });
      const cut = assert.rejects(client.once(text(''), { timeoutMs: 50_000 }), { reason: 'BROKER_UNAVAILABLE' });
      await until(() => signals.length === 1);
      await update(own, h.ca.bundle);
      await cut;
      await until(() => signals[0].aborted);
      await assert.rejects(client.once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    });
  }

  it('stops serving while its identity is withdrawn', async () => {
    const api = h.keep(await startWorkloadApi('127.0.0.1:0'));
    const publish = () => api.publish([{ ...h.ca.issue('server'), bundle: h.ca.bundle }]);
    publish();
    const identity = await h.open({ socket: api.socket });
    const client = await h.client(await h.server({ identity }));
    await client.once(text(''));
    await changing(identity, () => api.deny());
    await assert.rejects(client.once(text('')), { reason: 'BROKER_UNAVAILABLE' });
    publish();
    await until(() => identity.credentials);
    assert.equal((await client.once(text('x'))).body, 'x');
  });
});
