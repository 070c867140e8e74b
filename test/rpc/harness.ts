import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Client, credentials, Metadata } from '@grpc/grpc-js';
import { pino } from 'pino';
import { Registry } from 'prom-client';
import { fail } from '../../src/core/errors.js';
import { ToolReply } from '../../src/gen/phaselock/v1/common.js';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { openIdentity } from '../../src/identity/identity.js';
import { connect } from '../../src/rpc/client.js';
import { serve } from '../../src/rpc/server.js';
import { bind } from '../../src/rpc/service.js';

const method = (name, options) => ({ name, requestType: ToolReply, responseType: ToolReply, options });
export const EchoDefinition = {
  fullName: 'test.EchoService',
  methods: { once: method('Once', {}), again: method('Again', { idempotencyLevel: 'IDEMPOTENT' }) },
};
export const text = (body) => ToolReply.create({ body });

export async function until(condition) {
  for (const giveUpAt = Date.now() + 45_000; !(await condition()); await sleep(10)) {
    if (Date.now() > giveUpAt) throw new Error(`never true: ${condition}`);
  }
}

export const onlyClients = (peer) => (peer.endsWith('/client') ? peer : fail('IDENTITY_DENIED', `${peer} has no role`));

/** Call inside `describe`. Whatever a test opens through it is closed after that test. */
export function useHarness() {
  const ca = new DevAuthority('example.org');
  const cleanups = [];
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  });
  const keep = (resource) => (cleanups.push(() => resource.close()), resource);

  function folder() {
    const dir = mkdtempSync(join(tmpdir(), 'phaselock-'));
    cleanups.push(() => rmSync(dir, { recursive: true }));
    return dir;
  }

  function writeFiles({ cert, key }, bundle = ca.bundle) {
    const dir = folder();
    const write = ([name, pem]) => (writeFileSync(join(dir, name), pem), [name, join(dir, name)]);
    return Object.fromEntries(Object.entries({ cert, key, bundle }).map(write));
  }

  const open = async (config, onError?) => keep(await openIdentity(config, onError));
  const identityOf = (path) => open(writeFiles(ca.issue(path)));

  async function server({ handle = async (request, _call) => request, tracer, ...options } = {}) {
    const logs = [];
    const log = pino({}, { write: (line) => logs.push(JSON.parse(line)) });
    const registry = new Registry();
    const running = await serve({
      listen: '127.0.0.1:0',
      identity: options.identity ?? (await identityOf('server')),
      services: [bind(EchoDefinition, onlyClients, { once: handle, again: handle })],
      telemetry: { log, registry, tracer },
      ...options,
    });
    const metric = async (name) => (await registry.getSingleMetric(name).get()).values[0]?.value;
    return keep({ ...running, logs, registry, metric });
  }

  async function client(servers, options = {}) {
    const connection = connect({
      targets: [servers].flat().map(({ address }) => address),
      identity: options.identity ?? (await identityOf('client')),
      expect: ['spiffe://example.org/server'],
      unavailable: 'BROKER_UNAVAILABLE',
      ...options,
    });
    return { ...keep(connection), ...connection.service(EchoDefinition) };
  }

  return { ca, keep, folder, writeFiles, open, identityOf, server, client };
}

/** grpc-js as any user would set it up, with one fixed SVID. `unary` takes and gives bytes. */
export function stockClient({ address }, { cert, key }, bundle, options = {}) {
  const channel = new Client(address, credentials.createSsl(...[bundle, key, cert].map((pem) => Buffer.from(pem))), {
    'grpc.ssl_target_name_override': 'localhost',
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_http_proxy': 0,
    ...options,
  });
  const asIs = (bytes) => Buffer.from(bytes);
  const unary = (path, bytes, headers = {}, callOptions = {}) =>
    promisify(channel.makeUnaryRequest.bind(channel))(
      path,
      asIs,
      asIs,
      bytes,
      Metadata.fromHttp2Headers(headers),
      callOptions,
    );
  return { unary, stream: (path) => channel.makeBidiStreamRequest(path, asIs, asIs), close: () => channel.close() };
}
export const ONCE = '/test.EchoService/Once';
export const encoded = (body) => ToolReply.encode(text(body)).finish();
