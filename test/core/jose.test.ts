// Our JWS, JWE and canonical JSON, against an independent implementation and RFC 8785.
import assert from 'node:assert/strict';
import { createPublicKey } from 'node:crypto';
import canonicalize from 'canonicalize';
import fc from 'fast-check';
import { compactDecrypt, CompactEncrypt, CompactSign, compactVerify } from 'jose';
import { canonicalJson } from '../../src/core/digest.js';
import { signJws, verifyJws, type JwsKind } from '../../src/core/jws.js';
import { generateKey } from '../../src/core/key-generation.js';
import { KeyRing } from '../../src/core/keys.js';
import { sealer, unseal } from '../../src/core/seal.js';

const keys = new KeyRing([generateKey('broker-signing'), generateKey('policy'), generateKey('seal')]);
const TEXT = 'é 😀 \u2028';

describe('JWS', () => {
  const kind: JwsKind = { type: 'test+jws', purpose: 'broker-signing', invalid: 'RECEIPT_INVALID' };
  const { id: kid, material } = keys.active('broker-signing');
  const byJose = (header = {}, key: any = material) =>
    new CompactSign(Buffer.from(TEXT)).setProtectedHeader({ alg: 'ES256', kid, typ: kind.type, ...header }).sign(key);

  it('[H24] is read by jose, and reads what jose writes', async () => {
    const { payload } = await compactVerify(signJws(kind, TEXT, keys), createPublicKey(material));
    assert.equal(Buffer.from(payload).toString(), TEXT);
    assert.equal(verifyJws(kind, await byJose(), keys).payload, TEXT);
  });

  it('is refused with another type, algorithm, key or purpose of key, or with a critical header', async () => {
    const policy = keys.active('policy');
    const wrong = await Promise.all([
      byJose({ typ: 'other+jws' }),
      byJose({ alg: 'HS512' }, Buffer.alloc(64)),
      byJose({}, policy.material),
      byJose({ kid: policy.id }, policy.material),
      byJose({ crit: ['b64'], b64: true }),
    ]);
    for (const jws of wrong) assert.throws(() => verifyJws(kind, jws, keys), { reason: 'RECEIPT_INVALID' });
  });
});

describe('a sealed value', () => {
  const { id: kid, material } = keys.active('seal');

  it('is read by jose, and can be written by it', async () => {
    const { plaintext } = await compactDecrypt(sealer(keys, 's1')(TEXT), material);
    assert.equal(Buffer.from(plaintext).toString(), TEXT);
    const header = { alg: 'ECDH-ES', enc: 'A256GCM', kid, session: 's1' };
    const sealed = await new CompactEncrypt(Buffer.from(TEXT))
      .setProtectedHeader(header)
      .encrypt(createPublicKey(material));
    assert.equal(unseal(keys, 's1', sealed).reveal(), TEXT);
  });

  it('opens only for its session, and only whole', () => {
    const sealed = sealer(keys, 's1')(TEXT);
    assert.throws(() => unseal(keys, 's2', sealed), /another session/);
    assert.throws(() => unseal(keys, 's1', sealed.slice(0, -4)), /damaged/);
  });
});

describe('canonical JSON', () => {
  it('[H14, R8] sorts keys by UTF-16 unit, and has one spelling for each number and string', () => {
    const value = { '\ufb33': 1, '😀': 2, 10: [200.0, -0, 1e21, 1e-7], 9: 'é\u000f\n/\u2028', gone: undefined };
    assert.equal(canonicalJson(value), '{"10":[200,0,1e+21,1e-7],"9":"é\\u000f\\n/\u2028","😀":2,"\ufb33":1}');
  });

  it('writes what an implementation of RFC 8785 writes, for any JSON', () => {
    const value = fc.jsonValue({ stringUnit: 'binary' });
    const wide = fc.dictionary(fc.string(), fc.constant(0), { minKeys: 250 });
    const same = (inner: unknown) => assert.equal(canonicalJson({ inner }), canonicalize({ inner }));
    fc.assert(fc.property(value, same), { seed: 8, numRuns: 3000, examples: [['\\ud800'], ['x'.repeat(6000)]] });
    fc.assert(fc.property(wide, same), { seed: 8, numRuns: 3 });
  });

  it('[T21] refuses NaN, Infinity and a lone surrogate', () => {
    for (const value of [NaN, Infinity, '\ud800']) assert.throws(() => canonicalJson({ nested: [value] }));
    assert.throws(() => canonicalJson({ '\udfff': 1 }));
  });
});
