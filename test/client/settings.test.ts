import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from '../../src/client/index.js';
import { readSettings } from '../../src/client/settings.js';
import { scratchFolder } from '../support/server-process.js';

describe("the client's settings", () => {
  const dev = scratchFolder('settings');
  const pair = (name: string) => ({ cert: `${name}.pem`, key: `${name}.key` });
  const ids = { sidecarId: 'spiffe://dev/sidecar', brokerId: 'spiffe://dev/broker' };
  const pairs = { ca: pair('ca'), agent: pair('agent'), orchestrator: pair('orchestrator') };
  const facts = { sidecar: 'localhost:1', broker: 'localhost:2', tenant: 'acme', ticket: 'from-dev', ...ids, ...pairs };
  writeFileSync(
    join(dev, 'dev.json'),
    JSON.stringify({ ...facts, task: 'a', metrics: '', brokerMetrics: '', gatewayMetrics: '' }),
  );

  it('come from options, then variables, then dev.json', async () => {
    const env = {
      PHASELOCK_DEV: dev,
      PHASELOCK_TICKET: 'given\r\n',
      PHASELOCK_BROKER: 'a:1, b:2',
      PHASELOCK_TENANT: '',
    };
    assert.deepEqual(await readSettings('broker', { env, serverId: 'spiffe://other/*' }), {
      targets: ['a:1', 'b:2'],
      serverId: 'spiffe://other/*',
      identity: { ...pair('orchestrator'), bundle: 'ca.pem' },
      ticket: 'given',
      tenant: 'acme',
    });
  });

  it("default to the pod's sidecar and the Workload API", async () => {
    const env = {
      PHASELOCK_SIDECAR_ID: ids.sidecarId,
      SPIFFE_ENDPOINT_SOCKET: 'unix:///made/up',
      PHASELOCK_HINT: 'agent',
    };
    const { targets, identity } = await readSettings('sidecar', { env });
    assert.deepEqual([targets, identity], [['localhost:7600'], { socket: 'unix:///made/up', hint: 'agent' }]);
  });

  it('name what is missing or wrong', async () => {
    const broken = scratchFolder('settings');
    writeFileSync(join(broken, 'dev.json'), '{"ticket": hidden');
    const cases: [Record<string, string>, RegExp][] = [
      [{}, /set PHASELOCK_SIDECAR_ID/],
      [{ PHASELOCK_SIDECAR_ID: 'sidecar' }, /must begin with spiffe:/],
      [{ PHASELOCK_SIDECAR_ID: ids.sidecarId }, /no identity/],
      [{ PHASELOCK_DEV: dev, PHASELOCK_CERT: 'only.pem' }, /PHASELOCK_KEY.*need all of/],
      [{ PHASELOCK_DEV: join(dev, 'absent') }, /is `phaselock dev` running/],
      [{ PHASELOCK_DEV: broken }, /dev.json is not as `phaselock dev` writes it$/],
    ];
    for (const [env, message] of cases) await assert.rejects(connect({ env }), { name: 'UsageError', message });
  });
});

describe("the package's entries", () => {
  /** Every module that a new process loads for this import. */
  function loadedBy(entry: string): string[] {
    const hook = `import { writeSync } from 'node:fs';
      export const load = (url, context, next) => (writeSync(1, url + '\\n'), next(url, context));`;
    const script = `import { createRequire, register } from 'node:module';
      register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
      await import('${entry}');
      console.log(Object.keys(createRequire(import.meta.url).cache).join('\\n'));`;
    return execFileSync(process.execPath, ['--input-type=module', '-e', script], { encoding: 'utf8' }).split('\n');
  }
  const SERVER = /\/dist\/(cli|sidecar|broker|gateway|context|database|policy|redaction|rpc\/server)\b/;
  const HEAVY = /\.node$|node_modules\/(better-sqlite3|pg|ioredis|@grpc|pino|openai|@anthropic-ai|@langchain)\//;

  for (const entry of ['client', 'openai', 'anthropic']) {
    it(`phaselock/${entry} loads no server code, native module or optional peer`, () => {
      const loaded = loadedBy(`phaselock/${entry}`);
      assert.ok(loaded.some((file) => file.endsWith('/dist/gen/phaselock/v1/sidecar.js')));
      assert.deepEqual(
        loaded.filter((file) => SERVER.test(file) || HEAVY.test(file)),
        [],
      );
    });
  }
});
