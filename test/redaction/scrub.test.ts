import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import fc from 'fast-check';
import { runAtOnce } from '../../src/core/steps.js';
import { Scrubber } from '../../src/redaction/scrub.js';

const scrub = (text: string, ...secrets: string[]) => runAtOnce(runAtOnce(Scrubber.of(secrets)).scrub(text));
const json = (text: string) => JSON.stringify(text).slice(1, -1);
const hex = (text: string) => Buffer.from(text).toString('hex');
const unicodeEscape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
const HTML = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;', "'": '&#39;', é: '&eacute;' };
const html = (text: string) => text.replace(/[&<>"'é]/g, (character) => HTML[character]);

const ENCODINGS: Record<string, (text: string) => string> = {
  literal: (text) => text,
  upper: (text) => text.toUpperCase(),
  json,
  'json twice': (text) => json(json(text)),
  'json with escaped slashes': (text) => json(text).replaceAll('/', '\\/'),
  'json as ASCII': (text) => json(text).replace(/[^ -~]|[<>&]/g, unicodeEscape),
  'json all escaped': (text) => text.replace(/[^]/g, unicodeEscape),
  percent: encodeURIComponent,
  'percent in part': encodeURI,
  'percent twice': (text) => encodeURIComponent(encodeURIComponent(text)),
  'percent in lower case': (text) => hex(text).replace(/../g, '%$&'),
  form: (text) => new URLSearchParams({ k: text }).toString().slice(2),
  'json in a URL': (text) => encodeURIComponent(json(text)),
  html,
  'html by number': (text) => text.replace(/[^]/gu, (character) => `&#x${character.codePointAt(0).toString(16)};`),
  hex,
  'hex in spaced capitals': (text) =>
    hex(text)
      .toUpperCase()
      .replace(/..(?!$)/g, '$& '),
  base64: (text) => Buffer.from(text).toString('base64'),
  'base64 in a URL': (text) => encodeURIComponent(Buffer.from(text).toString('base64')),
};

const awkward = fc.constantFrom(...' +/-_="\'\\&<%\né密'.split(''), '😀', '%41', '\\n', '&lt;');
const piece = fc.oneof(fc.stringMatching(/^[A-Za-z0-9]{1,6}$/), awkward);
const pieces = fc.array(piece, { maxLength: 6 }).map((parts) => parts.join(''));
const secrets = fc
  .tuple(pieces, fc.stringMatching(/^[A-Z][a-z]\d[A-Za-z0-9]{5,12}$/), pieces)
  .map((parts) => parts.join(''));
const surroundings = fc.constantFrom('', '; ', ';"\\n" 100% é &amp; 9007199254740993;', `;${'filler '.repeat(300)};`);

describe('scrubbing', () => {
  for (const [name, encode] of Object.entries(ENCODINGS)) {
    it(`removes a secret and nothing else: ${name}`, () => {
      const property = fc.property(secrets, surroundings, surroundings, (secret, before, after) => {
        const text = `<${before}${encode(secret)}${after}>`;
        const expected = `<${before}[redacted]${after}>`;
        assert.equal(scrub(text, secret, 'another secret'), expected);
        assert.equal(scrub(JSON.stringify({ text }), secret), JSON.stringify({ text: expected }));
      });
      fc.assert(property, { seed: 4, numRuns: 100 });
    });
  }

  it('removes exactly the base64 characters that hold bits of a secret, at any offset and wrapping', () => {
    // A secret that is part of its own JSON-escaped form can be taken for that, which is a byte longer.
    const unambiguous = secrets.filter((secret) => json(secret) === secret || !json(secret).includes(secret));
    const bytes = fc.uint8Array({ maxLength: 9 });
    const alphabet = fc.constantFrom<BufferEncoding>('base64', 'base64url');
    const property = fc.property(
      unambiguous,
      bytes,
      bytes,
      alphabet,
      fc.integer({ min: 2, max: 76 }),
      (secret, before, after, encoding, width) => {
        const encoded = Buffer.concat([before, Buffer.from(secret), after]).toString(encoding);
        const start = Math.floor((before.length * 8) / 6);
        const end = Math.ceil(((before.length + Buffer.byteLength(secret)) * 8) / 6);
        const expected = `${encoded.slice(0, start)}[redacted]${after.length ? encoded.slice(end) : ''}`;
        const wrapped = encoded.replace(new RegExp(`.{${width}}`, 'g'), '$&\r\n');
        assert.equal(scrub(wrapped, secret).replaceAll('\r\n', ''), expected);
        assert.equal(JSON.parse(scrub(JSON.stringify(wrapped), secret)).replaceAll('\r\n', ''), expected);
      },
    );
    fc.assert(property, { seed: 4, numRuns: 500 });
  });

  it('removes a long key, also when its lines are wrapped anew', () => {
    const pem = generateKeyPairSync('rsa', { modulusLength: 2048 })
      .privateKey.export({ type: 'pkcs8', format: 'pem' })
      .toString()
      .trim();
    assert.equal(scrub(JSON.stringify([pem.replaceAll('\n', '\r\n    ')]), pem), '["[redacted]"]');
  });

  it('keeps JSON valid', () => {
    assert.equal(
      scrub('{"4821" : 4821,"b":[-4821.5e3],"c":148213}', '4821'),
      '{"[redacted]" : "[redacted]","b":["[redacted]"],"c":148213}',
    );
    assert.equal(scrub('["\\name-of-key"]', 'name-of-key'), '["[redacted]"]');
    assert.equal(scrub('{"echo":{"key":"abc"}}', '{"key":"abc"}'), '{"echo":"[redacted]"}');
    assert.equal(scrub('code 4821', '4821'), 'code [redacted]');
  });

  it('finds a copy that lies across two steps of the search', () => {
    for (let at = 2 ** 15 - 14; at <= 2 ** 15; at++) {
      assert.equal(scrub(`${'.'.repeat(at)}first-secret.`, 'first-secret').slice(at), '[redacted].');
    }
  });

  it('works in steps, and in no more of them when a secret is given many times', () => {
    const text = JSON.stringify(Array(5000).fill('first-secret'));
    const stepsWith = (given: string[]) => [...runAtOnce(Scrubber.of(given)).scrub(text)].length;
    assert.ok(stepsWith(['first-secret']) > 10);
    assert.equal(stepsWith(Array(500).fill('first-secret')), stepsWith(['first-secret']));
  });

  it('makes no new copy', () => {
    assert.equal(scrub('it is redacted', 'redacted'), 'it is (hidden)');
    assert.equal(scrub('first-secret tail', 'first-secret', 'acted] tail'), '(hidden) tail');
    assert.equal(scrub('first-secret', 'first-secret', 'redacted', 'hidden', '***'), '');
  });
});
