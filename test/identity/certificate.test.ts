import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import fc from 'fast-check';
import { parseDerCertificates, parsePemCertificates } from '../../src/identity/certificate.js';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { verifySvid } from '../../src/identity/svid.js';
import { useHarness } from '../rpc/harness.js';
import { requireProgram } from '../support/programs.js';

describe('certificates', () => {
  const h = useHarness();
  const bundles = new Map([['example.org', parsePemCertificates(h.ca.bundle)]]);

  it('refuses every changed byte with a reason (fuzzed)', () => {
    const chain = parsePemCertificates(new DevAuthority('example.org', { parent: h.ca }).issue('a').cert);
    const der = Buffer.concat(chain.map(({ x509 }) => x509.raw));
    const verify = (bytes) => verifySvid(parseDerCertificates(bytes), bundles);
    assert.equal(verify(der).id, 'spiffe://example.org/a');
    // The few bytes between the signed part and the signature are not signed, so they are left alone.
    const signedBytes = 4 + der.readUInt16BE(6) + 4;
    const property = fc.property(fc.nat(signedBytes - 1), fc.integer({ min: 1, max: 255 }), (at, mask) => {
      const changed = Buffer.from(der);
      changed[at] ^= mask;
      assert.throws(() => verify(changed), { reason: 'IDENTITY_DENIED' });
      assert.throws(() => verify(der.subarray(0, at)), { reason: 'IDENTITY_DENIED' });
    });
    fc.assert(property, { seed: 1, numRuns: 1500 });
  });

  it('refuses arbitrary bytes with a reason (fuzzed)', () => {
    const property = fc.property(fc.uint8Array({ minLength: 1, maxLength: 300 }), (bytes) => {
      assert.throws(() => parseDerCertificates(Buffer.from(bytes)), { reason: 'IDENTITY_DENIED' });
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  it('expires with the first certificate on the path', () => {
    const chain = parsePemCertificates(
      new DevAuthority('example.org', { parent: h.ca, lifetimeMs: 600_000 }).issue('a').cert,
    );
    const { expiresAt } = verifySvid(chain, bundles);
    assert.equal(expiresAt, chain[1].notAfter);
    assert.throws(() => verifySvid(chain, bundles, expiresAt), { message: /valid only/ });
  });

  it("reads OpenSSL's RSA certificates with an empty subject, and makes ones that OpenSSL finds strict", async function () {
    const [program, cwd] = [await requireProgram(this, 'openssl'), h.folder()];
    const openssl = (args) => execFileSync(program, args.split(' '), { cwd, stdio: 'pipe' });
    const request = 'req -x509 -config /dev/null -newkey rsa:2048 -noenc';
    openssl(
      `${request} -subj /O=CA -keyout ca.key -out bundle -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign`,
    );
    openssl(
      `${request} -subj / -CA bundle -CAkey ca.key -keyout key -out cert -addext keyUsage=critical,digitalSignature,keyEncipherment -addext subjectAltName=critical,URI:spiffe://rsa.org/a`,
    );
    const identity = await h.open({ cert: join(cwd, 'cert'), key: join(cwd, 'key'), bundle: join(cwd, 'bundle') });
    assert.equal(identity.id, 'spiffe://rsa.org/a');

    const { cert, bundle } = h.writeFiles(h.ca.issue('a'));
    assert.match(String(openssl(`verify -x509_strict -CAfile ${bundle} ${cert}`)), /OK/);
  });
});
