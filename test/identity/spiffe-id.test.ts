import assert from 'node:assert/strict';
import fc from 'fast-check';
import { idPattern, matchesId, parseSpiffeId, trustDomainOf } from '../../src/identity/spiffe-id.js';

describe('SPIFFE IDs', () => {
  it('accepts what the standard allows', () => {
    for (const id of ['spiffe://a/b', 'spiffe://1.2.3.4/A_b-c/...', `spiffe://a/${'x'.repeat(2037)}`]) {
      assert.equal(parseSpiffeId(id), id);
    }
    assert.equal(trustDomainOf(parseSpiffeId('spiffe://a.b/c/d')), 'a.b');
  });

  it('names the cause of a refusal', () => {
    for (const [message, ...ids] of [
      [/must begin/, '', 'SPIFFE://a/b', ' spiffe://a/b', 'spiffe:/a/b'],
      [
        /trust domain/,
        'spiffe:///b',
        'spiffe://A/b',
        'spiffe://a:1/b',
        'spiffe://u@a/b',
        `spiffe://${'a'.repeat(256)}/b`,
      ],
      [/no path/, 'spiffe://a'],
      [/segment/, 'spiffe://a/', 'spiffe://a/b/', 'spiffe://a//b', 'spiffe://a/./b', 'spiffe://a/b/..'],
      [
        /may hold only/,
        'spiffe://a/%2e',
        'spiffe://a/b?c',
        'spiffe://a/b#c',
        'spiffe://a/é',
        'spiffe://a/b\n',
        'spiffe://a/*',
      ],
      [/longer/, `spiffe://a/${'x'.repeat(2038)}`],
    ]) {
      for (const id of ids) assert.throws(() => parseSpiffeId(id), { reason: 'INVALID_REQUEST', message }, id);
    }
  });

  it('accepts only text that a URL parser leaves unchanged (fuzzed)', () => {
    const piece = fc.constantFrom(...Array.from('aaabb///..Z-_*%:@?#\\ \n\0é'), '%2e', '/x');
    let accepted = 0;
    const property = fc.property(fc.array(piece, { maxLength: 6 }), (pieces) => {
      const id = `spiffe://a${pieces.join('')}`;
      try {
        parseSpiffeId(id);
      } catch (error) {
        return assert.equal(error.reason, 'INVALID_REQUEST');
      }
      accepted++;
      const { hostname, pathname } = new URL(id);
      assert.equal(`spiffe://${hostname}${pathname}`, id);
      assert.equal(trustDomainOf(id), hostname);
    });
    fc.assert(property, { seed: 1, numRuns: 10_000 });
    assert.ok(accepted > 100);
  });

  it('lets * stand for exactly one whole path segment', () => {
    const matches = (id) => matchesId('spiffe://a/ns/*/agent', parseSpiffeId(`spiffe://${id}`));
    assert.ok(matches('a/ns/x/agent'));
    for (const id of ['a/ns/agent', 'a/ns/x/y/agent', 'a/ns/x/agent/y', 'a/ns/x/Agent', 'ab/ns/x/agent'])
      assert.ok(!matches(id), id);
    assert.ok(!matchesId('spiffe://*/b', parseSpiffeId('spiffe://a/b')));
    for (const pattern of ['spiffe://a/b', 'spiffe://a/*/*']) assert.ok(idPattern.safeParse(pattern).success);
    for (const pattern of ['*', 'spiffe://*/b', 'spiffe://a/b*', 'spiffe://a/**'])
      assert.ok(!idPattern.safeParse(pattern).success);
  });
});
