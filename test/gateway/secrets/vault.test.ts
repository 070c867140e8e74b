import assert from 'node:assert/strict';
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer, type RequestListener, type Server } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SignJWT } from 'jose';
import { secretsConfig } from '../../../src/gateway/secrets/open.js';
import { requireProgram } from '../../support/programs.js';
import { serverCertificate } from '../../support/server-certificate.js';
import { eventually, scratchFolder } from '../../support/server-process.js';
import { startVault, type TestVault } from '../../support/vault.js';
import { latest, managers, missing, reveal, secretManagerContract, unavailable } from './contract.js';

const folder = scratchFolder('vault-login');
function fileWith(content: string, path = join(folder, randomUUID())) {
  writeFileSync(path, `${content}\r\n`);
  return path;
}

function stubs() {
  const servers: Server[] = [];
  afterEach(() => {
    for (const server of servers.splice(0)) server.close().closeAllConnections();
  });
  return async (listener: RequestListener, tls?: { cert: string; key: string }) => {
    const server = tls
      ? createTlsServer({ cert: readFileSync(tls.cert), key: readFileSync(tls.key) }, listener)
      : createServer(listener);
    servers.push(server.listen(0, '127.0.0.1'));
    await once(server, 'listening');
    return `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`;
  };
}

describe('secrets in Vault', () => {
  let vault: TestVault;
  const open = managers();
  const serve = stubs();
  const signer = generateKeyPairSync('ec', { namedCurve: 'P-256' });

  async function api(path: string, body?: object | string, method = body ? 'POST' : 'GET') {
    const response = await fetch(`${vault.url}/v1/${path}`, {
      method,
      headers: { 'x-vault-token': vault.rootToken },
      body: typeof body === 'object' ? JSON.stringify(body) : body,
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  }
  const put = (path: string, value: string) => api(`secret/data/${path}`, { data: { value } });
  const withAuth = (auth: object) => ({ vault: { url: vault.url, auth } });
  const asRoot = () => withAuth({ method: 'token', tokenFile: fileWith(vault.rootToken) });
  const newToken = async (options = {}) => (await api('auth/token/create', { policies: ['reader'], ...options })).auth;
  const signed = (claims: object) =>
    new SignJWT({ ...claims })
      .setProtectedHeader({ alg: 'ES256' })
      .setIssuedAt()
      .setExpirationTime('1h')
      .sign(signer.privateKey);
  async function appRole(options = {}) {
    const role = `auth/approle/role/${randomUUID()}`;
    await api(role, { token_policies: ['reader'], ...options });
    const secretId = (await api(`${role}/secret-id`, {})).data.secret_id;
    const roleId = (await api(`${role}/role-id`)).data.role_id;
    return { secretId, auth: { method: 'approle', roleId, secretIdFile: fileWith(secretId) } };
  }

  before(async function () {
    await requireProgram(this, 'vault');
    vault = await startVault();
    await eventually(() => put('shared', 'value'));
    await api('sys/policies/acl/reader', { policy: 'path "secret/data/shared" { capabilities = ["read"] }' });
    for (const type of ['approle', 'jwt', 'kubernetes']) await api(`sys/auth/${type}`, { type });
  });
  after(() => vault?.stop());

  secretManagerContract({
    config: asRoot,
    put,
    putFields: (path, json) => api(`secret/data/${path}`, `{"data":${json}}`),
  });

  it('reads pinned versions, and tells deleted from destroyed', async () => {
    for (const value of ['one', 'two', 'three']) await put('pinned', value);
    await api('secret/destroy/pinned', { versions: [2] });
    await api('secret/delete/pinned', { versions: [3] });
    const manager = await open(asRoot());
    const first = await manager.read({ path: 'pinned', version: 1 });
    assert.equal(first.value.reveal(), 'one');
    assert.match(first.version, /^1@\d{4}-/);
    await assert.rejects(manager.read({ path: 'pinned', version: 2 }), missing(/destroyed at version 2/));
    await assert.rejects(manager.read(latest('pinned')), missing(/deleted at version 3/));
    await assert.rejects(manager.read({ path: 'pinned', version: 9 }), missing(/does not exist at version 9/));
    await assert.rejects(manager.read({ path: 'shared', version: 0 }), missing(/no version 0/));
  });

  it('does not guess among several fields', async () => {
    await api('secret/data/pair', { data: { user: 'a', password: 'b' } });
    await assert.rejects(reveal(await open(asRoot()), 'pair'), missing(/several fields/));
  });

  it('logs in with a JWT', async () => {
    await api('auth/jwt/config', {
      jwt_validation_pubkeys: [signer.publicKey.export({ type: 'spki', format: 'pem' })],
    });
    await api('auth/jwt/role/gateway', {
      role_type: 'jwt',
      user_claim: 'sub',
      bound_audiences: ['vault'],
      token_policies: ['reader'],
    });
    const tokenFile = fileWith(await signed({ sub: 'gateway', aud: 'other' }));
    const manager = await open(withAuth({ method: 'jwt', role: 'gateway', tokenFile }));
    await assert.rejects(manager.check(), unavailable(/400 to the jwt login/));
    fileWith(await signed({ sub: 'gateway', aud: 'vault' }), tokenFile);
    assert.equal(await eventually(() => reveal(manager, 'shared')), 'value');
  });

  it('logs in with a Kubernetes service account', async () => {
    const [username, uid] = ['system:serviceaccount:agents:gateway', randomUUID()];
    const tokenReview = await serve((_, response) =>
      response.end(JSON.stringify({ status: { authenticated: true, audiences: ['vault'], user: { username, uid } } })),
    );
    await api('auth/kubernetes/config', { kubernetes_host: tokenReview, disable_local_ca_jwt: true });
    await api('auth/kubernetes/role/gateway', {
      bound_service_account_names: ['gateway'],
      bound_service_account_namespaces: ['agents'],
      audience: 'vault',
      token_policies: ['reader'],
    });
    const account = { namespace: 'agents', serviceaccount: { name: 'gateway', uid } };
    const tokenFile = fileWith(await signed({ sub: username, aud: ['vault'], 'kubernetes.io': account }));
    assert.equal(
      await reveal(await open(withAuth({ method: 'kubernetes', role: 'gateway', tokenFile })), 'shared'),
      'value',
    );
  });

  it('shares one login, and does not repeat it for a denied secret', async () => {
    const manager = await open(withAuth((await appRole({ secret_id_num_uses: 1 })).auth));
    await Promise.all(Array.from({ length: 20 }, () => reveal(manager, 'shared')));
    await assert.rejects(reveal(manager, 'other'), missing(/denied/));
    assert.equal(await reveal(manager, 'shared'), 'value');
  });

  it('logs in again when its token is revoked', async () => {
    const manager = await open(withAuth((await appRole()).auth));
    await manager.check();
    await api('sys/leases/revoke-prefix/auth/approle', { sync: true });
    assert.equal(await reveal(manager, 'shared'), 'value');
  });

  it('takes a new token from its file', async () => {
    const token = await newToken();
    const tokenFile = fileWith(token.client_token);
    const manager = await open(withAuth({ method: 'token', tokenFile }));
    await manager.check();
    await api('auth/token/revoke', { token: token.client_token });
    await assert.rejects(reveal(manager, 'shared'), unavailable(/expired or revoked/));
    fileWith((await newToken({ type: 'batch' })).client_token, tokenFile);
    assert.equal(await reveal(manager, 'shared'), 'value');
  });

  it('outlives short tokens while idle, and never locks an AppRole out', async () => {
    const [renewing, capped, mistyped] = await Promise.all([
      appRole({ token_ttl: 6, secret_id_num_uses: 1 }),
      appRole({ token_ttl: 2, token_max_ttl: 3 }),
      appRole(),
    ]);
    const periodic = { method: 'token', tokenFile: fileWith((await newToken({ period: '6s' })).client_token) };
    const healthy = await Promise.all([renewing.auth, capped.auth, periodic].map((auth) => open(withAuth(auth))));
    await Promise.all(healthy.map((manager) => manager.check()));
    const warnings = [];
    fileWith('mistyped-secret-id', mistyped.auth.secretIdFile);
    const refused = await open(withAuth(mistyped.auth), warnings);
    for (let attempt = 0; attempt < 65; attempt++) {
      await assert.rejects(reveal(refused, 'shared'), unavailable(/400 to the approle login/));
      await sleep(100);
    }
    for (const manager of healthy) assert.equal(await reveal(manager, 'shared'), 'value');
    assert.equal(warnings.length, 1);
    assert.doesNotMatch(JSON.stringify(warnings), /mistyped/);
    fileWith(mistyped.secretId, mistyped.auth.secretIdFile);
    assert.equal(await eventually(() => reveal(refused, 'shared')), 'value');
  });

  it('reports a sealed or stopped server as an outage, and recovers', async () => {
    const manager = await open(asRoot());
    await manager.check();
    await api('sys/seal', {});
    await assert.rejects(reveal(manager, 'shared'), unavailable(/503.*sealed/));
    await assert.rejects(manager.check(), unavailable(/503/));
    await vault.kill();
    await eventually(() => assert.rejects(reveal(manager, 'shared'), unavailable(/ECONNREFUSED/)));
    await vault.restart();
    await eventually(() => put('shared', 'value'));
    assert.equal(await eventually(() => reveal(manager, 'shared')), 'value');
  });
});

describe('the way to Vault', () => {
  const open = managers();
  const serve = stubs();
  const auth = { method: 'token', tokenFile: fileWith('made-up') };
  const ENTRY = JSON.stringify({
    data: { data: { key: 'value' }, metadata: { version: 1, created_time: 'now', destroyed: false } },
  });
  const onRead =
    (listener: RequestListener): RequestListener =>
    (request, response) =>
      request.method === 'GET' ? listener(request, response) : response.writeHead(400).end();

  it('trusts a private CA only when told to, and names the namespace and the mount', async function () {
    await requireProgram(this, 'openssl');
    const tls = await serverCertificate();
    const seen: unknown[] = [];
    const url = await serve(
      onRead((request, response) => {
        seen.push([request.url, request.headers['x-vault-namespace']]);
        response.end(ENTRY);
      }),
      tls,
    );
    await assert.rejects(reveal(await open({ vault: { url, auth } }), 'key'), unavailable(/SELF_SIGNED/));
    const manager = await open({ vault: { url, auth, caFile: tls.cert, namespace: 'admin/team/', mount: '/kv/' } });
    assert.equal(await reveal(manager, 'a b'), 'value');
    assert.deepEqual(seen, [['/v1/kv/data/a%20b', 'admin/team']]);
  });

  it('rides out a brief fault', async () => {
    const statuses = [412, 429, 200];
    const url = await serve(onRead((_, response) => response.writeHead(statuses.shift()).end(ENTRY)));
    assert.equal(await reveal(await open({ vault: { url, auth } }), 'key'), 'value');
  });

  it('goes on reading other paths while one fails', async () => {
    const url = await serve(
      onRead((request, response) => response.writeHead(request.url.endsWith('/bad') ? 500 : 200).end(ENTRY)),
    );
    const manager = await open({ vault: { url, auth } });
    await assert.rejects(reveal(manager, 'bad'), unavailable(/500/));
    assert.equal(await reveal(manager, 'key'), 'value');
  });

  it('backs off from a failing server, and follows no redirect', async () => {
    let [requests, redirected] = [0, 0];
    const location = await serve((_, response) => response.end(String(++redirected)));
    const url = await serve(onRead((_, response) => response.writeHead(307, { location }).end(String(++requests))));
    const manager = await open({ vault: { url, auth } });
    for (let read = 0; read < 50; read++) await assert.rejects(reveal(manager, 'key'), unavailable(/307/));
    assert.ok(requests < 50);
    assert.equal(redirected, 0);
  });

  it('gives up on a silent server and on a reply that is not from Vault', async () => {
    const silent = await open({ vault: { url: await serve(() => {}), auth } });
    await assert.rejects(reveal(silent, 'key'), unavailable(/did not answer in time/));
    const other = await open({ vault: { url: await serve((_, response) => response.end('<html>')), auth } });
    await assert.rejects(reveal(other, 'key'), unavailable(/not that of a KV version 2 engine/));
  });

  it('refuses plaintext beyond loopback unless told otherwise', () => {
    const parse = (url: string, more = {}) => secretsConfig.parse({ vault: { url, auth, ...more } });
    assert.throws(() => parse('http://vault.invalid:8200'), /must be https/);
    assert.throws(() => parse('http://127.0.0.1.invalid'), /must be https/);
    assert.throws(() => parse('vault.invalid:8200'), /must be a URL/);
    assert.throws(() => parse('https://vault.invalid/v1'), /only a scheme/);
    assert.equal(parse('http://vault.invalid:8200/', { unsafePlaintext: true }).vault.mount, 'secret');
  });
});
