import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { text } from 'node:stream/consumers';
import { pathToFileURL } from 'node:url';
import { startStack, type Stack } from '../support/stack.js';
import { IBAN, research, SECRETS, serveHttp, starter, startPayments } from './support.js';

const [TRACE, AGENT_SPAN] = ['4bf92f3577b34da6a3ce929d0e0e4736', '00f067aa0ba902b7'];

describe('tracing', () => {
  const exports: string[] = [];
  let stack: Stack, payments: any, collector: any;
  before(async () => {
    payments = await startPayments();
    collector = await serveHttp(
      (request, response) => void text(request).then((body) => (exports.push(body), response.end('{}'))),
    );
    stack = await startStack({ policy: starter(payments.url), secrets: SECRETS });
  });
  after(async () => {
    await stack?.stop();
    for (const server of [payments, collector]) server?.stop();
  });

  /** Takes a task through a call to a tool on fresh daemons, and returns each one's list of the modules that it imported. */
  async function runTask(telemetry: object) {
    const daemons = [...stack.gateways, ...stack.brokers, ...stack.sidecars];
    const path = (name: string) => stack.installation.path(name);
    writeFileSync(
      path('hooks.mjs'),
      `import { appendFileSync } from 'node:fs';
       export const load = (url, context, next) => (appendFileSync(process.env.LOADED, url + '\\n'), next(url, context));`,
    );
    writeFileSync(path('watch.mjs'), "(await import('node:module')).register('./hooks.mjs', import.meta.url);");
    for (const daemon of daemons) {
      await daemon.kill();
      daemon.settings.telemetry = telemetry;
      writeFileSync(path(daemon.role), '');
      await daemon.start({
        NODE_OPTIONS: `--import=${pathToFileURL(path('watch.mjs')).href}`,
        LOADED: path(daemon.role),
      });
    }
    const { agent, ticket } = await stack.openTask({ task: `traced-task-${Object.keys(telemetry).length}` });
    const { handles } = await research(agent, { traceparent: `00-${TRACE}-${AGENT_SPAN}-01` });
    for (const daemon of daemons.toReversed()) assert.equal(await daemon.kill('SIGTERM'), 0);
    return { loaded: daemons.map(({ role }) => readFileSync(path(role), 'utf8')), ticket, handles };
  }

  it('loads nothing of OpenTelemetry without a collector', async () => {
    for (const modules of (await runTask({})).loaded) {
      assert.match(modules, /prom-client/);
      assert.doesNotMatch(modules, /opentelemetry/);
    }
    assert.deepEqual(exports, []);
  });

  it("follows the agent's traceparent over all three daemons, and carries no content", async () => {
    const { loaded, ticket, handles } = await runTask({ otlpEndpoint: collector.url });
    for (const modules of loaded) assert.match(modules, /opentelemetry/);
    const spans = exports
      .flatMap((body) => JSON.parse(body).resourceSpans)
      .flatMap(({ resource, scopeSpans }) =>
        scopeSpans[0].spans.map((span: any) => ({ ...span, service: resource.attributes[0].value.stringValue })),
      );
    const path = [spans.find(({ service, name }) => service === 'gateway' && name.endsWith('/Execute'))];
    while (path[0].parentSpanId !== AGENT_SPAN)
      path.unshift(spans.find(({ spanId }) => spanId === path[0].parentSpanId));
    assert.deepEqual(
      path.map(({ traceId, service, name }) => `${traceId} ${service} ${name}`),
      [
        `${TRACE} sidecar SecretBrokerService/Invoke`,
        `${TRACE} sidecar AuthorityService/Call`,
        `${TRACE} broker AuthorityService/Call`,
        `${TRACE} broker GatewayService/Execute`,
        `${TRACE} gateway GatewayService/Execute`,
      ],
    );
    for (const planted of [IBAN, 'Pay invoice', SECRETS['payments-key'], 'traced-task', ticket, ...handles]) {
      assert.ok(!exports.join('').includes(planted), planted);
    }
  });
});
