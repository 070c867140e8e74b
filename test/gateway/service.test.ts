import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { Registry } from 'prom-client';
import { createGateway, type Gateway } from '../../src/gateway/gateway.js';
import { GatewayServiceDefinition } from '../../src/gen/phaselock/v1/gateway.js';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { openIdentity } from '../../src/identity/identity.js';
import { connect } from '../../src/rpc/client.js';
import { serve } from '../../src/rpc/server.js';
import { keys, opened, reserve, trust, useGateway } from './harness.js';
import { useTools } from './tool-server.js';

describe('gateway: service', () => {
  const authority = new DevAuthority('test');
  const cleanups: (() => unknown)[] = [];
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  });
  const [parts, tool] = [useGateway(), useTools()];
  let gateway: Gateway;
  let address: string;

  async function identityOf(path: string) {
    const files = Object.entries({ ...authority.issue(path), bundle: authority.bundle }).map(([kind, text]) => {
      const file = join(parts.directory, `${path.replaceAll('/', '-')}.${kind}`);
      writeFileSync(file, text);
      return [kind, file];
    });
    const identity = await openIdentity(Object.fromEntries(files));
    cleanups.push(() => identity.close());
    return identity;
  }

  async function clientAs(path: string) {
    const [identity, expect] = [await identityOf(path), ['spiffe://test/gateway']];
    const connection = connect({ targets: [address], identity, expect, unavailable: 'GATEWAY_UNAVAILABLE' });
    cleanups.push(() => connection.close());
    return connection.service(GatewayServiceDefinition);
  }

  beforeEach(async () => {
    const telemetry = { log: pino({ level: 'silent' }), registry: new Registry() };
    const { database, secrets } = parts;
    gateway = createGateway({ database, secrets, keys, trust, telemetry, brokers: ['spiffe://test/broker/*'] });
    await gateway.ready();
    const identity = await identityOf('gateway');
    const server = await serve({ listen: '127.0.0.1:0', identity, services: gateway.services, telemetry });
    address = server.address;
    cleanups.push(
      () => gateway.stop(),
      () => server.close(),
    );
  });

  it('[H18] serves brokers and nobody else', async () => {
    const { url, seen } = await tool((_, response) => response.end('paid'));
    const [request, sidecar, broker] = [reserve({ url }), await clientAs('sidecar/acme'), await clientAs('broker/1')];
    await assert.rejects(sidecar.execute(request), { reason: 'IDENTITY_DENIED' });
    await assert.rejects(sidecar.queryReservation(request), { reason: 'IDENTITY_DENIED' });
    assert.equal(seen.length, 0);
    const executed = await broker.execute(request);
    assert.equal(opened(executed.execution!).reply.body, 'paid');
    assert.deepEqual(await broker.queryReservation(request), executed);
  });

  it('records the end of a call whose caller has gone, before it stops', async () => {
    let answer: (() => void) | undefined;
    const { url } = await tool((_, response) => (answer = () => response.end('paid')));
    const [request, broker, caller] = [reserve({ url }), await clientAs('broker/1'), new AbortController()];
    const abandoned = assert.rejects(broker.execute(request, { signal: caller.signal }));
    while (!answer) await sleep(5);
    caller.abort();
    await abandoned;
    const stopped = gateway.stop();
    await sleep(20);
    answer();
    await stopped;
    assert.equal((await parts.query(request)).reply.body, 'paid');
  });
});
