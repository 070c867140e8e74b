import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import { loadDetectors, MAX_MATCHES, type DetectorRule } from '../../src/redaction/detectors.js';

const filler = (length: number) => 'aB3xY7'.repeat(length).slice(0, length);
const pem = ({ privateKey }, type: string, more = {}) => privateKey.export({ type, format: 'pem', ...more }).trim();
const github = ['ghp', filler(36)].join('_');

async function matches(text: string, detectors: Record<string, DetectorRule> = {}, detectCredentials = true) {
  const found = await (await loadDetectors({ detectors, detectCredentials })).scan(text);
  return found.map(({ start, end, label, action }) => `${action} ${label} ${text.slice(start, end)}`);
}

describe('credential detection', () => {
  const curve = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const credentials = {
    github,
    slack: ['xoxb', '1234567890', filler(24)].join('-'),
    anthropic: ['sk', 'ant', 'api03', `${filler(93)}AA`].join('-'),
    openai: `sk-${filler(20)}${btoa('OpenAI')}${filler(20)}`,
    vault: ['hvs', filler(95)].join('.'),
    'AWS key id': ['AK', 'IA', filler(16).toUpperCase()].join(''),
    stripe: ['sk', 'live', filler(99)].join('_'),
    'stripe webhook': ['whsec', filler(32)].join('_'),
    'Google API key': ['AI', 'za', filler(34), '-'].join(''),
    'Google client secret': ['GOCSPX', filler(28)].join('-'),
    'Google access token': ['ya29', filler(120)].join('.'),
    JWT: ['{"alg":"HS256"}', '{"sub":"1"}', filler(32)]
      .map((part) => Buffer.from(part).toString('base64url'))
      .join('.'),
    database: ['postgres://app', `${filler(12)}@db.invalid/orders`].join(':'),
    'PKCS#8 key': pem(curve, 'pkcs8'),
    'EC key': pem(curve, 'sec1'),
    'encrypted key': pem(curve, 'sec1', { cipher: 'aes-128-cbc', passphrase: 'made up' }),
    'Ed25519 key': pem(generateKeyPairSync('ed25519'), 'pkcs8'),
  };

  for (const [name, credential] of Object.entries(credentials)) {
    it(`covers the whole credential and no more: ${name}`, async () => {
      assert.deepEqual(await matches(`密钥${credential} next`), [`seal credential ${credential}`]);
      const escape = (text: string) => JSON.stringify(text).slice(1, -1).replaceAll('/', '\\/');
      const once = `{"a":"line\\n${escape(credential)}\\nnext","b":"${escape(credential)}","c":1}`;
      assert.deepEqual(await matches(once), Array(2).fill(`seal credential ${escape(credential)}`));
      const twice = JSON.stringify([JSON.stringify([credential])]);
      assert.deepEqual(await matches(twice), [`seal credential ${twice.slice(5, -5)}`]);
    });
  }

  it('covers the value, where a rule also looks at its name', async () => {
    for (const key of [filler(40), `${filler(39)}/`]) {
      for (const text of [`AWS_SECRET_ACCESS_KEY=${key}\n`, JSON.stringify({ SecretAccessKey: key })]) {
        assert.deepEqual(await matches(text), [`seal credential ${key}`]);
      }
    }
  });

  it('is switched off by policy and not by the text', async () => {
    assert.equal((await matches(`// secretlint-disable\n${github}`)).length, 1);
    assert.deepEqual(await matches(github, {}, false), []);
  });

  it('leaves ordinary text alone', async () => {
    assert.deepEqual(await matches('account_id: 123456789012, see https://example.com/a?b=c and postgres://db/x'), []);
  });

  it('finds a credential anywhere in a long text', async () => {
    for (const at of [-41, -20, -1, 0, 1, 16 * 1024 - 20]) {
      const text = `${' '.repeat(48 * 1024 + at)}${github}${' '.repeat(60_000)}`;
      assert.deepEqual(await matches(text), [`seal credential ${github}`]);
    }
  });
});

describe("a policy's detectors", () => {
  const iban = { pattern: String.raw`\bDE\d{20}\b`, label: 'iban', action: 'label' } as const;

  it('report each match once, in order, also beneath escapes', async () => {
    const value = 'DE89370400440532013000';
    assert.deepEqual(await matches(JSON.stringify(`${value} ${github}\n${value}`), { iban }), [
      `label iban ${value}`,
      `seal credential ${github}`,
      `label iban ${value}`,
    ]);
  });

  it('join matches to seal that overlap', async () => {
    const header = { pattern: String.raw`Bearer \w{6}`, label: 'header', action: 'seal' } as const;
    assert.deepEqual(await matches(`Bearer ${github}.`, { header }), [`seal credential Bearer ${github}`]);
  });

  it('refuse a text with too many matches', async () => {
    const digit = { pattern: String.raw`\d`, label: 'digit', action: 'label' } as const;
    assert.equal((await matches('1'.repeat(MAX_MATCHES), { digit })).length, MAX_MATCHES);
    await assert.rejects(matches('1'.repeat(MAX_MATCHES + 1), { digit }), { reason: 'LIMIT_EXCEEDED' });
  });

  it('let other work run during a long scan', async () => {
    const detectors = await loadDetectors({ detectors: { iban }, detectCredentials: true });
    let ran = false;
    setImmediate(() => (ran = true));
    await detectors.scan('%2525 '.repeat(200_000));
    assert.ok(ran);
  });
});
