import assert from 'node:assert/strict';
import { compactVerify, importJWK } from 'jose';
import { signJws, unverifiedPayload } from '../../src/core/jws.js';
import { generateKey, publicKeys } from '../../src/core/key-generation.js';
import { KeyRing } from '../../src/core/keys.js';
import { assertUsable, policyDigest, signBundle, verifyBundle } from '../../src/policy/bundle.js';
import { PolicyCache } from '../../src/policy/cache.js';
import { compileStarter } from './starter.js';

const policy = await compileStarter();
const digest = policyDigest(policy);
const [key, nextKey] = [generateKey('policy'), generateKey('policy')];
const newTrust = () => ({ issuer: 'ci', audience: 'prod', keys: new KeyRing(publicKeys([key, nextKey])) });
const sign = (changes = {}, rules = policy, signer = key) =>
  signBundle(rules, { issuer: 'ci', audience: 'prod', lifetimeMs: 1000, now: 0, ...changes }, new KeyRing([signer]));
const invalid = (message: RegExp) => ({ reason: 'POLICY_INVALID', message });
const TYPE = { type: 'phaselock-policy+jws', purpose: 'policy', invalid: 'POLICY_INVALID' } as const;

describe('policy bundles', () => {
  const trust = newTrust();

  it('are standard JWS, and verify also with a BOM or a final newline', async () => {
    const bundle = sign();
    await compactVerify(bundle, await importJWK(publicKeys([key])[0] as any, 'ES256'));
    assert.deepEqual(verifyBundle(`\uFEFF${bundle}\r\n`, trust, 999), {
      ...policy,
      digest,
      issuedAt: 0,
      expiresAt: 1000,
      keyId: key.kid,
      bundle,
    });
  });

  it('give records in which any name is safe to look up', () => {
    const { phases, operations, edges, grants } = verifyBundle(sign(), trust, 0);
    const { request, result } = operations['get_invoice'] as any;
    for (const record of [
      phases,
      operations,
      grants,
      edges[0]?.fates,
      edges[0]?.demoteTo,
      request.headers,
      result.fields,
      result.capture,
    ]) {
      assert.equal(record.constructor, undefined);
    }
  });

  it('keep the digest when signed again', () => {
    const verified = verifyBundle(sign(), trust, 0);
    assert.equal(policyDigest(verified), digest);
    assert.equal(verifyBundle(sign({ now: 5000 }, verified, nextKey), trust, 5000).digest, digest);
  });

  it('[R4, L8] are refused for signature, algorithm, issuer, audience, type, key state or schema', () => {
    const [header, payload, signature] = sign().split('.');
    const other = sign({ lifetimeMs: 9999 }).split('.')[1];
    const none = Buffer.from(JSON.stringify({ alg: 'none', kid: key.kid, typ: TYPE.type })).toString('base64url');
    const cases: [string, RegExp][] = [
      [`${header}.${other}.${signature}`, /signature/],
      [`${none}.${payload}.${signature}`, /algorithm/],
      [sign({ issuer: 'laptop' }), /issuer "laptop"/],
      [sign({ audience: 'test' }), /audience "test"/],
      [signJws({ ...TYPE, type: 'other' }, unverifiedPayload(sign()), new KeyRing([key])), /type/],
      [sign({}, policy, generateKey('policy')), /not a trusted policy key/],
      [sign({}, { ...policy, schema: 'phaselock.policy.v2' as any }), /schema/],
      [signJws(TYPE, 'null', new KeyRing([key])), /does not hold a compiled policy/],
      ['version: 1', /not a compact/],
    ];
    for (const [bundle, message] of cases) assert.throws(() => verifyBundle(bundle, trust, 0), invalid(message));
    const revoked = { ...trust, keys: new KeyRing([{ ...key, status: 'revoked' }]) };
    assert.throws(() => verifyBundle(sign(), revoked, 0), invalid(/revoked/));
  });

  it('[R4, L9, H10] are refused if any limit is absent or not a positive integer', () => {
    const holders = (rules: any) => [
      rules,
      rules.context,
      rules.limits,
      rules.laneLifetimes,
      rules.tools.payments,
      rules.grants.payee,
      rules.phases.pay,
    ];
    holders(policy).forEach((holder, index) => {
      for (const name of Object.keys(holder).filter((each) => typeof holder[each] === 'number')) {
        for (const value of [0, 1.5, '5', undefined]) {
          const broken = structuredClone(policy);
          holders(broken)[index][name] = value;
          assert.throws(() => verifyBundle(sign({}, broken), trust, 0), invalid(new RegExp(name)));
        }
      }
    });
  });

  it('[R3, L8] are checked for tenant, expiry and key state at each use', () => {
    assert.throws(() => verifyBundle(sign(), trust, 1000), { reason: 'POLICY_EXPIRED' });
    const verified = verifyBundle(sign(), trust, 0);
    const use = (changes: object) => () =>
      assertUsable(verified, { tenant: 'acme', now: 999, keys: trust.keys, ...changes });
    use({})();
    assert.throws(use({ tenant: 'Acme' }), invalid(/tenant/));
    assert.throws(use({ now: 1000 }), { reason: 'POLICY_EXPIRED' });
    assert.throws(use({ keys: new KeyRing([{ ...key, status: 'revoked' }]) }), invalid(/no longer trusted/));
  });
});

describe('the policy cache', () => {
  const wanted = { digest, tenant: 'acme', now: 0 };
  const never = () => assert.fail('fetched needlessly');

  it('shares one fetch, and checks the tenant of each caller', async () => {
    const cache = new PolicyCache(newTrust());
    const [first, second, stranger] = [
      cache.get(wanted, async () => sign()),
      cache.get(wanted, never),
      cache.get({ ...wanted, tenant: 'other' }, never),
    ];
    await assert.rejects(stranger, invalid(/tenant/));
    assert.equal(await first, await second);
    assert.equal(await first, await cache.get(wanted, never));
  });

  it('[T11] refuses a valid bundle with another digest, and remembers no failure', async () => {
    const cache = new PolicyCache(newTrust());
    await assert.rejects(
      cache.get(wanted, async () => sign({}, { ...policy, version: 2 })),
      invalid(/pinned/),
    );
    await assert.rejects(
      cache.get(wanted, () => Promise.reject(new Error('away'))),
      /away/,
    );
    assert.equal((await cache.get(wanted, async () => sign())).digest, digest);
  });

  it('fetches again once the bundle has expired or lost its key', async () => {
    const trust = newTrust();
    const cache = new PolicyCache(trust);
    await cache.get(wanted, async () => sign());
    const later = { ...wanted, now: 1000 };
    await assert.rejects(
      cache.get(later, async () => sign()),
      { reason: 'POLICY_EXPIRED' },
    );
    assert.equal((await cache.get(later, async () => sign({ now: 1000 }))).expiresAt, 2000);
    trust.keys.replace(publicKeys([nextKey]));
    assert.equal((await cache.get(later, async () => sign({ now: 1000 }, policy, nextKey))).keyId, nextKey.kid);
  });

  it('forgets the policies that were used longest ago', async () => {
    const cache = new PolicyCache(newTrust());
    for (let version = 1; version <= 40; version++) {
      const rules = { ...policy, version };
      await cache.get({ ...wanted, digest: policyDigest(rules) }, async () => sign({}, rules));
    }
    await assert.rejects(cache.get(wanted, never), /fetched needlessly/);
  });
});
