import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readConfiguration } from '../../src/cli/configuration.js';
import { daemon } from '../../src/cli/daemons/sidecar.js';
import { scratchFolder } from '../support/server-process.js';

const CLEAN = `trust: { keys: trust.json }
agents: [spiffe://test/agent]
broker:
  targets: [broker:7610]
  id: spiffe://test/broker
store: { sqlite: contexts.db }
ledger: ledger.db
`;

describe("a daemon's configuration", () => {
  const config = join(scratchFolder('configuration'), 'sidecar.yaml');
  function read({ text = CLEAN, set = [] as string[], environment = {} } = {}) {
    writeFileSync(config, text);
    return readConfiguration(daemon.schema, { config, set }, environment);
  }

  it('takes variables over the file, and flags over both', async () => {
    const environment = {
      PHASELOCK__LEDGER: 'env.db',
      PHASELOCK__TELEMETRY__LOG_LEVEL: 'warn',
      PHASELOCK_BROKER_PORT: 'x',
    };
    const set = [
      'telemetry.logLevel=debug',
      'rpc.streams=5',
      'cacheSize=1MiB',
      'listen=[::1]:1',
      'broker.targets=[a:1, b:2]',
    ];
    const { ledger, telemetry, rpc, cacheSize, listen, broker } = await read({ set, environment });
    assert.deepEqual(
      [ledger, telemetry.logLevel, rpc.streams, cacheSize, listen],
      ['env.db', 'debug', 5, 2 ** 20, '[::1]:1'],
    );
    assert.deepEqual(broker, { targets: ['a:1', 'b:2'], id: 'spiffe://test/broker' });
  });

  it('is the same with a BOM and CRLF, and when named by PHASELOCK_CONFIG', async () => {
    const clean = await read();
    assert.deepEqual(await read({ text: `\ufeff${CLEAN.replaceAll('\n', '\r\n')}` }), clean);
    assert.deepEqual(await readConfiguration(daemon.schema, {}, { PHASELOCK_CONFIG: config }), clean);
  });

  const MISTAKES: [string, Parameters<typeof read>[0], RegExp][] = [
    ['an unknown key', { text: `${CLEAN}lisen: x\n` }, /sidecar\.yaml:8:.*lisen[^]*listen/],
    ['a missing key', { text: CLEAN.replace('ledger: ledger.db\n', '') }, /sidecar\.yaml.*ledger/],
    ['an address beyond loopback', { set: ['listen=0.0.0.0:7600'] }, /^--set listen: .*loopback/],
    ['an address without a port', { set: ['listen=localhost'] }, /^--set listen: .*host:port/],
    ['a bad variable', { environment: { PHASELOCK__CACHE_SIZE: 'lots' } }, /^PHASELOCK__CACHE_SIZE: cacheSize/],
    ['an unknown variable', { environment: { PHASELOCK__TELEMETRY__LEVEL: 'x' } }, /^PHASELOCK__TELEMETRY__LEVEL: /],
    ['a flag without a value', { set: ['listen'] }, /key=value/],
    [
      'a mistake in the file beside a sound flag',
      { text: `${CLEAN}lisen: x\n`, set: ['ledger=a'] },
      /sidecar\.yaml:8:/,
    ],
    [
      'several mistakes at once',
      { text: `${CLEAN}cacheSize: lots\n`, set: ['agents=[]'] },
      /:8:.*cacheSize[^]*--set agents/,
    ],
  ];
  for (const [name, given, message] of MISTAKES) {
    it(`names the place and cause of ${name}`, () => assert.rejects(read(given), { name: 'UsageError', message }));
  }
});
