import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { status } from '@grpc/grpc-js';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { identityConfig } from '../../src/identity/identity.js';
import { until, useHarness } from '../rpc/harness.js';
import { startWorkloadApi } from '../support/workload-api.js';

const rootsOf = (identity, domain = 'example.org') => identity.credentials.material.bundles.get(domain)?.length;

describe('identity from files', () => {
  const h = useHarness();

  it('reads files with a byte order mark, CRLF and comments, and does not print its key', async () => {
    const { id, cert, key } = h.ca.issue('a');
    const saved = (pem) => `\ufeff${pem.replaceAll('\n', '\r\n')}# a comment\r\n`;
    const identity = await h.open(h.writeFiles({ cert: saved(cert), key: saved(key) }, saved(h.ca.bundle)));
    assert.equal(identity.id, id);
    assert.doesNotMatch(inspect(identity.credentials, { depth: 9 }) + JSON.stringify(identity), /PRIVATE KEY/);
  });

  it('names what is wrong at start', async () => {
    const svid = h.ca.issue('a');
    for (const [config, message] of [
      [{ ...h.writeFiles(svid), key: '/missing.pem' }, /ENOENT.*missing.pem/],
      [h.writeFiles({ ...svid, key: h.ca.issue('a').key }), /key does not belong/],
      [h.writeFiles({ ...svid, key: svid.cert }), /key does not hold an unencrypted/],
      [h.writeFiles(svid, ''), /bundle does not hold a bundle/],
      [h.writeFiles(svid, h.ca.bundle + h.ca.bundle.slice(0, 200)), /bundle does not hold a bundle/],
      [{ socket: '/run/api.sock' }, /unix:\/\/\/path/],
    ]) {
      await assert.rejects(h.open(config), { name: 'UsageError', message });
    }
    assert.match(identityConfig.safeParse({ cert: 'a' }).error.message, /all of cert, key and bundle/);
    assert.match(identityConfig.safeParse({ ...h.writeFiles(svid), hint: 'a' }).error.message, /not both/);
  });

  it('keeps its SPIFFE ID, and takes a new bundle although the pair is bad', async () => {
    const errors = [];
    const files = h.writeFiles(h.ca.issue('a'), h.ca.bundle + new DevAuthority('example.org').bundle);
    const identity = await h.open(files, ({ message }) => errors.push(message));
    const { cert, key } = h.ca.issue('b');
    for (const [name, pem] of Object.entries({ cert, key, bundle: h.ca.bundle })) writeFileSync(files[name], pem);
    await until(
      () => rootsOf(identity) === 1 && errors.some((message) => /is for spiffe:\/\/example.org\/b/.test(message)),
    );
    assert.equal(identity.credentials.svid.id, 'spiffe://example.org/a');
  });

  it('gives up an SVID whose root stays out of the bundle', async () => {
    const files = h.writeFiles(h.ca.issue('a'));
    const identity = await h.open(files);
    writeFileSync(files.bundle, new DevAuthority('example.org').bundle);
    await until(() => !identity.credentials);
    writeFileSync(files.bundle, h.ca.bundle);
    await until(() => identity.credentials);
  });
});

describe('identity from the Workload API', () => {
  const h = useHarness();
  const svid = (path, more = {}) => ({ ...h.ca.issue(path), bundle: h.ca.bundle, ...more });
  const start = async (listen = '127.0.0.1:0') => h.keep(await startWorkloadApi(listen));

  it('takes the first SVID or the first with the hint, at SPIFFE_ENDPOINT_SOCKET by default', async () => {
    const api = await start();
    api.publish([svid('a'), svid('b', { hint: 'x' }), svid('c', { hint: 'x' })]);
    process.env.SPIFFE_ENDPOINT_SOCKET = api.socket;
    h.keep({ close: () => delete process.env.SPIFFE_ENDPOINT_SOCKET });
    assert.equal((await h.open(identityConfig.parse(undefined))).id, 'spiffe://example.org/a');
    assert.equal((await h.open({ hint: 'x' })).id, 'spiffe://example.org/b');
  });

  it('waits for the agent, the attestation and the hint, and outlives a restart of the agent', async () => {
    const [socket, errors] = [`unix://${join(h.folder(), 'api.sock')}`, []];
    const opening = h.open({ socket, hint: 'x' }, ({ message }) => errors.push(message));
    const reported = (pattern) => until(() => pattern.test(errors.at(-1)));
    await reported(/UNAVAILABLE/);
    const api = await start(socket);
    await reported(/PERMISSION_DENIED/);
    api.publish([svid('other')]);
    await reported(/no SVID has the hint "x"/);
    api.publish([svid('other'), svid('a', { hint: 'x' })]);
    const identity = await opening;
    assert.equal(identity.id, 'spiffe://example.org/a');

    api.close();
    await reported(/UNAVAILABLE/);
    assert.ok(identity.credentials);
    (await start(socket)).publish([svid('a')], { 'partner.org': new DevAuthority('partner.org').bundle });
    await until(() => rootsOf(identity, 'partner.org') === 1);
  });

  it('discards an incomplete update, and drops what a complete one leaves out', async () => {
    const [api, errors] = [await start(), []];
    api.publish([svid('a')], { 'partner.org': new DevAuthority('partner.org').bundle });
    const identity = await h.open({ socket: api.socket }, ({ message }) => errors.push(message));
    api.publish([svid('a', { bundle: '' })]);
    await until(() => errors.includes('an SVID lacks a required field'));
    assert.equal(rootsOf(identity, 'partner.org'), 1);
    api.publish([svid('a')]);
    await until(() => rootsOf(identity, 'partner.org') === undefined);
    api.publish([svid('b')]);
    await until(() => !identity.credentials);
  });

  it('does not retry UNIMPLEMENTED', async () => {
    const api = await start();
    api.deny(status.UNIMPLEMENTED);
    await assert.rejects(h.open({ socket: api.socket }), { name: 'UsageError', message: /UNIMPLEMENTED/ });
  });
});
