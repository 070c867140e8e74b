import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, connect as connectTls } from 'node:tls';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { encoded, ONCE, stockClient, text, until, useHarness } from './harness.js';

describe('SPIFFE mTLS', () => {
  const h = useHarness();
  const partner = new DevAuthority('partner.org');
  const federated = (svid) =>
    h.open({ ...h.writeFiles(svid), federated: { 'partner.org': h.writeFiles(svid, partner.bundle).bundle } });
  const below = (options, parent = h.ca) => new DevAuthority('example.org', { parent, ...options });
  const shaped = (options) => (path) => h.ca.issue(path, options);
  const forged = (path) => partner.issue(path, { uris: [`spiffe://example.org/${path}`] });

  const BAD_SVIDS = [
    ['no URI name', shaped({ uris: [] }), /exactly one URI/],
    [
      'two URI names',
      shaped({ uris: ['spiffe://example.org/client', 'spiffe://example.org/server'] }),
      /exactly one URI/,
    ],
    [
      'an ID hidden in a DNS name',
      (path) => h.ca.issue(path, { uris: [], dnsNames: [`a, URI:spiffe://example.org/${path}`] }),
      /exactly one URI/,
    ],
    ['no path', shaped({ uris: ['spiffe://example.org'] }), /no path/],
    ['dots in the path', (path) => h.ca.issue(path, { uris: [`spiffe://example.org/a/../${path}`] }), /segment/],
    ['another scheme', shaped({ uris: ['https://example.org/client'] }), /must begin/],
    ['the CA flag', shaped({ isCa: true }), /CA certificate/],
    ['keyCertSign', shaped({ keyUsage: ['digitalSignature', 'keyCertSign'] }), /may not sign/],
    ['cRLSign', shaped({ keyUsage: ['digitalSignature', 'cRLSign'] }), /may not sign/],
    ['no digitalSignature', shaped({ keyUsage: ['keyAgreement'] }), /digitalSignature/],
    ['a key usage that is not critical', shaped({ keyUsageIsCritical: false }), /critical/],
    ['serverAuth alone', shaped({ extKeyUsage: ['serverAuth'] }), /both serverAuth/],
    ['clientAuth alone', shaped({ extKeyUsage: ['clientAuth'] }), /both serverAuth|purpose/],
    ['a past expiry', shaped({ lifetimeMs: -5000 }), /valid only|expired/],
    ['a future start', shaped({ notBefore: Date.now() + 86_400_000 }), /valid only|not yet valid/],
    ['an unknown root', (path) => new DevAuthority('example.org').issue(path), /does not vouch|unable to verify/],
    ['an unknown trust domain', shaped({ uris: ['spiffe://other.org/client'] }), /no bundle/],
    ['an issuer that is no CA', (path) => below({ isCa: false }).issue(path), /does not vouch|purpose|invalid CA/],
    ['too long a path', (path) => below({}, below({ pathLength: 0 })).issue(path), /does not vouch|path length/],
    ["a federated domain's signature", forged, /bundle of example.org does not vouch/],
    [
      "a federated domain's signature and our intermediate",
      (path) => {
        const [svid, ours] = [forged(path), below({}).issue(path).cert];
        return { ...svid, cert: svid.cert + ours.slice(ours.lastIndexOf('-----BEGIN')) };
      },
      /does not vouch/,
    ],
  ] as const;

  for (const [name, issue, cause] of BAD_SVIDS) {
    it(`[H7] refuses an SVID with ${name}: from a client, from a server and as its own`, async () => {
      const server = await h.server({ identity: await federated(h.ca.issue('server')), handle: assert.fail });
      await assert.rejects(h.keep(stockClient(server, issue('client'), h.ca.bundle)).unary(ONCE, []), { code: 14 });
      await until(() => server.logs.length > 0);
      assert.equal(server.logs[0].msg, 'refused a TLS handshake');
      assert.match(server.logs[0].cause, cause);
      assert.ok((await server.metric('phaselock_tls_handshakes_refused_total')) > 0);

      let received = 0;
      const impostor = createServer({ ...issue('server'), ALPNProtocols: ['h2'] }, (socket) =>
        socket.on('data', () => received++).on('error', () => {}),
      );
      await once(h.keep(impostor).listen(0, '127.0.0.1'), 'listening');
      const client = await h.client(
        { address: `127.0.0.1:${impostor.address().port}` },
        { identity: await federated(h.ca.issue('client')) },
      );
      await assert.rejects(client.once(text('')), { reason: 'BROKER_UNAVAILABLE', message: cause });
      assert.equal(received, 0);

      if (name !== 'an unknown trust domain') {
        await assert.rejects(federated(issue('server')), { name: 'UsageError', message: cause });
      }
    });
  }

  it('accepts intermediates, URI-only SVIDs and a federated peer', async () => {
    const identity = await federated(
      below({}, below({ pathLength: 1 })).issue('server', { dnsNames: [], extKeyUsage: [] }),
    );
    const server = await h.server({ identity, handle: async (_request, { caller }) => text(caller) });
    const files = h.writeFiles(partner.issue('client'), partner.bundle);
    const foreign = await h.open({ ...files, federated: { 'example.org': h.writeFiles(h.ca.issue('x')).bundle } });
    assert.equal(
      (await (await h.client(server, { identity: foreign })).once(text(''))).body,
      'spiffe://partner.org/client',
    );
  });

  const dial = ({ address }, options) =>
    connectTls({
      host: '127.0.0.1',
      port: Number(address.split(':')[1]),
      servername: 'localhost',
      ca: h.ca.bundle,
      ALPNProtocols: ['h2'],
      ...options,
    }).on('error', () => {});

  it('refuses a client with no certificate', async () => {
    const server = await h.server();
    dial(server, {}).resume();
    await until(() => server.logs.some(({ cause }) => cause === 'there is no certificate'));
  });

  it('never resumes a session', async () => {
    const [server, svid] = [await h.server(), h.ca.issue('client')];
    const first = dial(server, svid).resume();
    const [session] = await once(first, 'session');
    const second = dial(server, { ...svid, session });
    await once(second, 'secureConnect');
    assert.equal(second.isSessionReused(), false);
    for (const socket of [first, second]) socket.destroy();
  });

  it('cuts an open connection when the peer expires', async () => {
    const server = await h.server({ handle: (request, { signal }) => once(signal, 'abort').then(() => request) });
    const client = h.keep(stockClient(server, h.ca.issue('client', { lifetimeMs: 4000 }), h.ca.bundle));
    await assert.rejects(client.unary(ONCE, encoded('')));
    assert.match(server.logs[0].cause, /client has expired/);
  });
});
