import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { startAdminServer } from '../../src/telemetry/admin-server.js';
import { createTelemetry, telemetryConfig } from '../../src/telemetry/telemetry.js';
import { encoded, ONCE, stockClient, text, useHarness } from '../rpc/harness.js';
import { requireProgram } from '../support/programs.js';

describe('telemetry', () => {
  const h = useHarness();
  const telemetryOf = async (service, config = {}) =>
    h.keep(await createTelemetry(service, telemetryConfig.parse(config)));

  it('logs JSON with nothing of an error but its name, reason, code, message and causes', () => {
    const script = `
      import { createLogger } from './src/telemetry/logger.js';
      const log = createLogger('broker', 'info');
      let cause;
      try { JSON.parse('planted'); } catch (error) { cause = error; }
      log.debug('unseen');
      log.error({ err: Object.assign(new Error('outer', { cause }), { code: 'E1', query: 'planted' }) }, 'failed');
      log.error({ err: 'planted' }, 'failed');
      const loop = new Error('loop');
      log.error({ err: Object.assign(loop, { cause: loop }) }, 'failed');
      log.error(cause);
      log.error({ err: cause });`;
    const output = String(execFileSync(process.execPath, ['--import=tsx', '--input-type=module', '-e', script]));
    const lines = output
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));
    assert.equal(lines.length, 5);
    assert.doesNotMatch(output, /planted/);
    const { time, ...first } = lines[0];
    assert.ok(Date.parse(time));
    const err = {
      name: 'Error',
      code: 'E1',
      message: 'outer',
      cause: { name: 'SyntaxError', message: 'malformed text' },
    };
    assert.deepEqual(first, { level: 'error', service: 'broker', err, msg: 'failed' });
  });

  it('is live whether or not it is ready', async () => {
    let fault = new Error('the store is down');
    const ready = async () => fault && Promise.reject(fault);
    const { url } = h.keep(
      await startAdminServer({ listen: '127.0.0.1:0', registry: (await telemetryOf('a')).registry, ready }),
    );
    const get = (path) => fetch(url + path).then(async (response) => `${response.status} ${await response.text()}`);
    assert.equal(await get('/readyz'), '503 the store is down\n');
    assert.equal(await get('/healthz'), '200 ok\n');
    fault = undefined;
    assert.equal(await get('/readyz?verbose'), '200 ok\n');
    assert.match(await get('/metrics'), /^200 [^]*\nphaselock_process_resident_memory_bytes \d{7}/);
    assert.match(await get('/'), /^404/);
  });

  it('has only metrics that begin phaselock_ and pass promtool', async function () {
    const promtool = await requireProgram(this, 'promtool');
    const telemetry = await telemetryOf('a');
    await (await h.client(await h.server({ telemetry }))).once(text(''));
    const input = await telemetry.registry.metrics();
    assert.doesNotMatch(input, /^(?!#|phaselock_|$)/m);
    execFileSync(promtool, ['check', 'metrics'], { input });
  });

  it("follows the agent's traceparent through a unary hop and a batched one", async () => {
    const spans = [];
    const collector = createServer(async (request, response) => {
      assert.equal(request.url, '/v1/traces');
      spans.push(...(await json(request)).resourceSpans.flatMap(({ scopeSpans }) => scopeSpans[0].spans));
      response.setHeader('connection', 'close').end('{}');
    });
    await once(h.keep(collector).listen(0, '127.0.0.1'), 'listening');
    const config = { otlpEndpoint: `http://127.0.0.1:${collector.address().port}` };
    const [inner, outer] = [await telemetryOf('broker', config), await telemetryOf('sidecar', config)];
    const broker = await h.client(await h.server({ telemetry: inner }), { telemetry: outer });
    const sidecar = await h.server({ telemetry: outer, handle: (request) => broker.again(request) });
    const agent = h.keep(stockClient(sidecar, h.ca.issue('client'), h.ca.bundle));
    const [traceIds, parent] = [['a'.repeat(32), 'b'.repeat(32)], 'c'.repeat(16)];
    const headers = [...traceIds.map((id) => `00-${id}-${parent}-01`), `00-${'d'.repeat(32)}-${parent}-00`, 'planted'];
    await Promise.all(headers.map((traceparent) => agent.unary(ONCE, encoded('planted'), { traceparent })));
    await Promise.all([inner.close(), outer.close()]);

    for (const traceId of traceIds) {
      const below = (id) =>
        spans
          .filter((span) => span.traceId === traceId && span.parentSpanId === id)
          .flatMap((span) => [span.name, ...below(span.spanId)]);
      assert.deepEqual(below(parent), ['EchoService/Once', 'EchoService/Again', 'EchoService/Again']);
    }
    assert.equal(spans.length, 9, 'none for the unsampled trace, and a new trace for the malformed header');
    assert.doesNotMatch(JSON.stringify(spans), /planted/);
  });
});
