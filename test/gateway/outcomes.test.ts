import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fail } from '../../src/core/errors.js';
import { sealer } from '../../src/core/seal.js';
import { Admission, CONCURRENCY } from '../../src/gateway/admission.js';
import { SYSTEM_NETWORK } from '../../src/gateway/egress/guard.js';
import { KEY, keys, replica, reserve, SESSION, useGateway } from './harness.js';
import { useTools } from './tool-server.js';

describe('gateway: outcomes', () => {
  const [gateway, tool] = [useGateway(), useTools()];
  const rows = async () => (await gateway.database.query('SELECT reservation FROM gateway_journal')).length;

  it("journals nothing for a receipt that is not the broker's reservation", async () => {
    const request = reserve({});
    const forged = request.reservationReceipt.replace(/[^.]+$/, reserve({}).reservationReceipt.split('.')[2]);
    const other = reserve({ event: { type: 'task.opened' as any } }).reservationReceipt;
    for (const reservationReceipt of ['', forged, other]) {
      await assert.rejects(gateway.execute({ ...request, reservationReceipt }), { reason: 'RECEIPT_INVALID' });
      await assert.rejects(gateway.query({ ...request, reservationReceipt }), { reason: 'RECEIPT_INVALID' });
    }
    assert.equal(await rows(), 0);
  });

  it('asks for a policy that it lacks before journalling, and then remembers it', async () => {
    const { url } = await tool();
    const request = reserve({ url });
    await assert.rejects(gateway.execute({ ...request, policyBundle: '' }), { reason: 'POLICY_UNKNOWN' });
    assert.equal(await rows(), 0);
    const [, given] = await Promise.allSettled([
      gateway.execute({ ...request, policyBundle: '' }),
      gateway.execute(request),
    ]);
    assert.equal(given.status, 'fulfilled');
    assert.equal((await gateway.execute({ ...reserve({ url }), policyBundle: '' })).outcome, 'SUCCEEDED');
  });

  it('[H18] bars a request that differs from its reservation in any way', async () => {
    const { url, seen } = await tool();
    const inject = [{ secret: 'iban', as: 'json', pointer: '/iban' }];
    const spec = { url, inject, sealed: { iban: 'DE89370400440532013000' } };
    for (const [cause, specChange, requestChange] of [
      ['POLICY_INVALID', {}, { policyBundle: reserve({}).policyBundle }],
      ['POLICY_INVALID', { event: { tenant: 'initech' } }, {}],
      ['BINDING_MISMATCH', {}, { argumentsJson: '{"amount":1}' }],
      ['BINDING_MISMATCH', {}, { callKey: Buffer.alloc(0) }],
      ['BINDING_MISMATCH', {}, { sealed: {} }],
      ['BINDING_MISMATCH', {}, { sealed: { iban: sealer(keys, SESSION)('another payee') } }],
      ['BINDING_MISMATCH', { event: { handles: [] } }, {}],
      ['SECRET_MISSING', { event: { session: 'another' } }, {}],
      ['OPERATION_NOT_ALLOWED', { event: { audience: 'other' } }, {}],
      ['ARGUMENTS_INVALID', { args: '{"iban":"mine"}' }, {}],
      ['DEADLINE_EXCEEDED', { event: { notAfter: Date.now() } }, {}],
    ] as const) {
      const request = reserve({ ...spec, ...specChange });
      const refused = await gateway.execute({ ...request, ...requestChange });
      assert.deepEqual([refused.outcome, refused.cause], ['NOT_EXECUTED', cause]);
      assert.equal((await gateway.execute(request)).receipt, refused.receipt);
    }
    assert.equal(seen.length, 0);
  });

  it("reads a secret manager's outage or fault as not executed", async () => {
    const { url, seen } = await tool();
    for (const [cause, read] of [
      ['SECRET_UNAVAILABLE', async () => fail('SECRET_UNAVAILABLE', 'Vault is sealed')],
      ['INTERNAL', () => Promise.reject(new TypeError(`cannot read\n    at ${KEY}`))],
    ] as const) {
      gateway.secrets.set('acme/key', read);
      const result = await gateway.call({ url });
      assert.deepEqual([result.outcome, result.cause], ['NOT_EXECUTED', cause]);
      assert.ok(!(result.detail! + gateway.logs.join('')).includes(KEY));
    }
    assert.equal(seen.length, 0);
  });

  it('never sends a call that it has reported as not executed, when the secret or the connection comes late', async () => {
    const { url, seen, server } = await tool();
    let release!: () => void;
    const released = new Promise<void>((resolve) => (release = resolve));
    const slow = replica(gateway.database, {
      ...SYSTEM_NETWORK,
      dial: (dial, done) => void released.then(() => SYSTEM_NETWORK.dial(dial, done)),
    });
    gateway.secrets.set('acme/key', () => released.then(() => KEY));
    const results = await Promise.all(
      [gateway, slow].map(({ call }) => call({ url, event: { notAfter: Date.now() + 300 } })),
    );
    assert.ok(results.every(({ outcome }) => outcome === 'NOT_EXECUTED'));
    release();
    await Promise.race([once(server, 'connection'), sleep(1000)]);
    await sleep(100);
    assert.equal(seen.length, 0);
    await slow.egress.close();
  });

  it('is sure that a refused connection executed nothing', async () => {
    const { url, server } = await tool();
    await once(server.close(), 'close');
    const { outcome, cause, detail } = await gateway.call({ url });
    assert.deepEqual(
      [outcome, cause, detail],
      ['NOT_EXECUTED', 'TOOL_UNAVAILABLE', 'the connection failed (ECONNREFUSED)'],
    );
  });

  it('reports a call without an answer as unknown, sends it once, and shows no URL', async () => {
    const inject = [{ secret: 'key', as: 'query', name: 'key' }];
    const { url, seen } = await tool(({ url, request: { socket } }, response) => {
      if (url.startsWith('/warm')) response.end();
      if (url.startsWith('/reset')) socket.resetAndDestroy();
      if (url.startsWith('/garbage')) socket.end(`${url}\r\n\r\n`);
      if (url.startsWith('/hint')) socket.end('HTTP/1.1 103 Early Hints\r\n\r\n');
    });
    const request = { method: 'GET', path: '/{way}', body: 'none' };
    const call = (way: string) =>
      gateway.call({ url, inject, request, tool: { timeout: 1500 }, args: `{"way":"${way}"}` });
    for (const way of ['reset', 'garbage', 'hint', 'silence']) {
      await call('warm');
      const { outcome, cause, detail, reply } = await call(way);
      assert.deepEqual([outcome, cause, reply], ['UNKNOWN', 'OUTCOME_UNKNOWN', undefined]);
      assert.doesNotMatch(detail! + gateway.logs.join(''), new RegExp(`${KEY}|127\\.0|key=`));
    }
    assert.equal(seen.length, 8);
  });

  it('keeps its connection to a tool alive', async () => {
    const { url, seen } = await tool();
    for (let call = 0; call < 5; call++) await gateway.call({ url }).then(() => sleep(5));
    assert.ok(new Set(seen.map(({ request }) => request.socket)).size < 5);
  });

  it("refuses a tenant's calls past its share of a slow tool, and still serves another tenant", async () => {
    const held: (() => void)[] = [];
    const { url } = await tool(({ headers }, response) =>
      headers.authorization!.includes(KEY) ? held.push(() => response.end()) : response.end(),
    );
    gateway.secrets.set('globex/key', 'globex-key');
    const slow = Array.from({ length: CONCURRENCY.tenantAndTool }, () => gateway.call({ url }));
    while (held.length < slow.length) await sleep(10);
    const refused = await gateway.call({ url });
    assert.deepEqual([refused.outcome, refused.cause], ['NOT_EXECUTED', 'OVERLOADED']);
    assert.equal((await gateway.call({ url, event: { tenant: 'globex' } })).outcome, 'SUCCEEDED');
    for (const end of held) end();
    assert.ok((await Promise.all(slow)).every(({ outcome }) => outcome === 'SUCCEEDED'));
  });

  it('leaves room for other tools when one is full, and frees a place when a call ends', () => {
    const admission = new Admission();
    const places = Array.from({ length: CONCURRENCY.tool }, (_, index) => admission.enter(`tenant-${index}`, 'slow'));
    assert.throws(() => admission.enter('acme', 'slow'), { reason: 'OVERLOADED' });
    admission.enter('acme', 'quick');
    places[0]();
    admission.enter('acme', 'slow');
  });
});
