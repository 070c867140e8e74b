import assert from 'node:assert/strict';
import type { Network } from '../../src/gateway/egress/guard.js';
import { useGateway } from './harness.js';

describe('gateway: egress', () => {
  let answers: string[][];
  let dialled: (readonly string[])[];
  // Nothing here opens a connection or asks DNS.
  const network: Network = {
    resolve: async () => answers.shift() ?? Promise.reject(Object.assign(new Error('api.test'), { code: 'ENOTFOUND' })),
    dial({ addresses }, done) {
      dialled.push(addresses);
      done(new Error('the stub connects to nothing'), null);
    },
  };
  const gateway = useGateway(network);

  async function attempt(addresses: string[] | undefined, url = 'https://api.test', tool = {}) {
    [answers, dialled] = [addresses ? [addresses, ['127.0.0.1']] : [], []];
    const { outcome, cause, detail } = await gateway.call({ url, tool });
    assert.equal(outcome, 'NOT_EXECUTED');
    return { cause, detail, dialled: dialled.flat() };
  }
  async function refuses(...parameters: Parameters<typeof attempt>) {
    const { cause, dialled } = await attempt(...parameters);
    assert.deepEqual([cause, dialled], ['EGRESS_DENIED', []], JSON.stringify(parameters));
  }

  it('refuses a name that resolves to an address that is not public', async () => {
    const ipv4 = [
      '127.0.0.1',
      '0.0.0.0',
      '10.1.2.3',
      '172.16.0.1',
      '192.168.1.1',
      '169.254.0.7',
      '100.64.0.1',
      '224.0.0.1',
    ];
    const ipv6 = [
      '::1',
      '::',
      'fe80::1',
      'fe80::1%eth0',
      'fd00::1',
      'fec0::1',
      '::a01:203',
      '64:ff9b::a01:203',
      '2002:a01:203::',
    ];
    for (const address of [...ipv4, ...ipv4.map((each) => `::ffff:${each}`), ...ipv6]) await refuses([address]);
  });

  it('checks an address in the URL in the same way, however it is spelt', async () => {
    for (const host of ['10.1.2.3', '0xa010203', '[::ffff:a01:203]']) await refuses(undefined, `https://${host}`);
  });

  it('dials the addresses that it checked and no others, without resolving again', async () => {
    const { dialled } = await attempt(['10.1.2.3', '93.184.215.14', '2606:2800::1']);
    assert.deepEqual(dialled, ['93.184.215.14', '2606:2800::1']);
    assert.equal(answers.length, 1);
  });

  it("allows the ranges in the tool's policy", async () => {
    const tool = { allowAddresses: ['10.1.0.0/16', 'fd00::/8'] };
    const allowed = ['10.1.2.3', '::ffff:10.1.2.3', 'fd00::1'];
    assert.deepEqual((await attempt([...allowed, '10.2.0.1'], undefined, tool)).dialled, allowed);
    await refuses(['10.2.0.1'], undefined, tool);
  });

  it('allows plaintext only on loopback or by policy', async () => {
    await refuses(['93.184.215.14'], 'http://api.test');
    await refuses(['93.184.215.14'], 'http://localhost');
    assert.equal((await attempt(['93.184.215.14'], 'http://api.test', { allowPlaintext: true })).dialled.length, 1);
    assert.deepEqual((await attempt(['::1'], 'http://localhost')).dialled, ['::1']);
  });

  it('guards the token endpoint and MCP servers too', async () => {
    const oauth = { secret: 'key', as: 'oauth2', tokenUrl: 'https://id.test', clientId: 'a', clientAuth: 'basic' };
    for (const spec of [{ inject: [oauth] }, { request: { protocol: 'mcp', name: 'pay' } }]) {
      [answers, dialled] = [[['10.1.2.3']], []];
      assert.deepEqual([(await gateway.call(spec)).cause, dialled], ['EGRESS_DENIED', []]);
    }
  });

  it('reports a name that does not resolve by its code alone', async () => {
    const { cause, detail } = await attempt(undefined);
    assert.deepEqual([cause, detail], ['TOOL_UNAVAILABLE', 'the connection failed (ENOTFOUND)']);
  });
});
