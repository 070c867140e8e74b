import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { unseal } from '../../src/core/seal.js';
import { resultDigest } from '../../src/evidence/execution.js';
import { KEY, keys, reserve, SESSION, useGateway } from './harness.js';
import { useTools, type Handler } from './tool-server.js';

const ENCODINGS: Record<string, (secret: string) => string> = {
  raw: (secret) => secret,
  base64: (secret) => Buffer.from(secret).toString('base64'),
  base64url: (secret) => Buffer.from(secret).toString('base64url'),
  hex: (secret) => Buffer.from(secret).toString('hex'),
  upperHex: (secret) => Buffer.from(secret).toString('hex').toUpperCase(),
  percent: encodeURIComponent,
  form: (secret) => new URLSearchParams({ a: secret }).toString().slice(2),
  json: (secret) => JSON.stringify(secret).slice(1, -1).replaceAll('/', '\\/'),
  jsonAscii: (secret) => secret.replace(/\W/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
};
const CODINGS = { identity: (bytes: Buffer) => bytes, gzip: gzipSync, deflate: deflateSync, br: brotliCompressSync };

describe('gateway: replies', () => {
  const [gateway, tool] = [useGateway(), useTools()];
  const answer = async (handler: Handler, spec = {}) => gateway.call({ url: (await tool(handler)).url, ...spec });

  it('[H21] passes on a 401 that quotes the key, and leaves no form of it in the reply, journal, logs or metrics', async () => {
    const forms = Object.values(ENCODINGS).map((encode) => encode(KEY));
    const { url } = await tool((_, response) =>
      response.writeHead(401, { 'content-encoding': 'gzip' }).end(gzipSync(`bad key: ${forms.join(' or ')}. Sorry`)),
    );
    const request = reserve({ url });
    const { outcome, reply, receipt, resultDigest: digest } = await gateway.execute(request);
    assert.deepEqual([outcome, reply.status], ['FAILED', 401]);
    assert.match(reply.body, /^bad key: \[redacted\]=*( or \[redacted\]=*){8}\. Sorry$/);
    assert.equal(digest, resultDigest(request.callKey, reply));
    const metrics = await gateway.registry.metrics();
    assert.match(metrics, /phaselock_gateway_scrubs_total\{tool="api"\} 1/);
    assert.match(metrics, /phaselock_gateway_executions_total\{outcome="FAILED",cause="none"\} 1/);
    const files = readdirSync(gateway.directory).map((name) => readFileSync(join(gateway.directory, name), 'latin1'));
    const everything = [...files, ...gateway.logs, metrics, receipt].join('\n');
    assert.ok(files.join('').includes(receipt));
    for (const form of [...forms, 'Sorry']) assert.ok(!everything.includes(form));
  });

  it('removes any secret in any encoding, place, chunking and compression, and nothing else', async () => {
    let handler: Handler;
    const { url } = await tool((...request) => handler(...request));
    const letters = fc.string({ unit: fc.constantFrom(...'abcdefghijkmnopqXYZ0123456789'.split('')), minLength: 6 });
    const marks = fc.string({ unit: fc.constantFrom(...'+/=&"\\ é日_-:'.split('')), maxLength: 4 });
    const filler = fc.array(fc.constantFrom('word', '9007199254740993', 'é日😀', '"a\\n"', '100%', '\n'), {
      maxLength: 30,
    });
    const cases = fc.record({
      secret: fc.tuple(letters, marks, letters).map((parts) => parts.join('')),
      encoding: fc.constantFrom(...Object.keys(ENCODINGS)),
      before: filler.map((words) => words.map((word) => `${word} `).join('')),
      after: filler.map((words) => words.map((word) => ` ${word}`).join('')),
      cuts: fc.array(fc.integer({ min: 1, max: 40 }), { maxLength: 12 }),
      coding: fc.constantFrom(...(Object.keys(CODINGS) as (keyof typeof CODINGS)[])),
    });
    const property = fc.asyncProperty(cases, async ({ secret, encoding, before, after, cuts, coding }) => {
      gateway.secrets.set('acme/key', secret);
      handler = async (seen, response) => {
        const quoted = ENCODINGS[encoding](JSON.parse(seen.body).key);
        let rest = CODINGS[coding](Buffer.from(before + quoted + after));
        response.writeHead(200, { 'content-encoding': coding });
        for (const cut of cuts) {
          response.write(rest.subarray(0, cut));
          rest = rest.subarray(cut);
          await nextTurn();
        }
        response.end(rest);
      };
      const { reply } = await gateway.call({ url, inject: [{ secret: 'key', as: 'json', pointer: '/key' }] });
      assert.equal(reply.body.replace(/\]=+/, ']'), `${before}[redacted]${after}`);
    });
    await fc.assert(property, { seed: 4, numRuns: 300 });
  });

  it('finds the key inside longer base64, at each offset', async () => {
    for (const lead of ['', 'a', 'ab']) {
      const { reply } = await answer((_, response) => response.end(btoa(`${lead}user:${KEY}:tail`)));
      assert.match(reply.body, /^\w{4,10}\[redacted\][\w=]{4,10}$/);
    }
  });

  it('passes on numbers and text exactly as they were sent', async () => {
    const body = '{ "id": 18446744073709551615, "x": 1.10, "s": "\\u00e9 é 😀\\/" }\r\n';
    assert.equal((await answer((_, response) => response.end(body))).reply.body, body);
  });

  it('returns only the listed headers, scrubbed', async () => {
    const { reply } = await answer(
      ({ headers: { authorization } }, response) =>
        response
          .writeHead(200, { 'set-cookie': 'id=1', authorization, 'x-echo': authorization, link: ['a', 'b'] })
          .end(),
      { result: { headers: ['x-echo', 'link', 'absent', 'constructor'] } },
    );
    assert.deepEqual(reply.headers, { 'x-echo': 'Bearer [redacted]', link: 'a, b' });
  });

  it('does not follow a redirect', async () => {
    const second = await tool();
    const { outcome, reply } = await answer((_, response) => response.writeHead(307, { location: second.url }).end());
    assert.deepEqual([outcome, reply.status, second.seen.length], ['FAILED', 307, 0]);
  });

  it('reads a declared charset', async () => {
    for (const [charset, encoding] of [
      ['ISO-8859-1', 'latin1'],
      ['utf-16le', 'utf16le'],
    ] as const) {
      const { reply } = await answer((_, response) =>
        response
          .writeHead(200, { 'content-type': `text/plain; charset=${charset}` })
          .end(Buffer.from('café', encoding)),
      );
      assert.equal(reply.body, 'café');
    }
  });

  const half = KEY.slice(0, 20);
  const unreadable: Record<string, [Handler, RegExp, object?]> = {
    'is cut short within the key': [
      (_, r) => r.writeHead(200, { 'content-length': 99 }).write(half, () => r.destroy()),
      /cut short/,
    ],
    'never ends': [(_, r) => r.write(half), /did not end within 1500 ms/, { timeout: 1500 }],
    'has the key across the size cap': [
      (_, r) => r.end('x'.repeat(80) + KEY),
      /limit of 100 bytes/,
      { maxReplyBytes: 100 },
    ],
    'inflates past the cap': [
      (_, r) => r.setHeader('content-encoding', 'gzip').end(gzipSync(Buffer.alloc(1e7, KEY))),
      /limit of 65536/,
    ],
    'is truncated gzip': [
      (_, r) => r.setHeader('content-encoding', 'gzip').end(gzipSync(KEY).subarray(0, 30)),
      /decompressed/,
    ],
    'has an unknown encoding': [(_, r) => r.setHeader('content-encoding', 'rot13').end(KEY), /content encoding/],
    'is not UTF-8': [(_, r) => r.end(Buffer.from(`\xff${KEY}`, 'latin1')), /not text/],
    'is UTF-16 in secret': [(_, r) => r.end(Buffer.from(KEY, 'utf16le')), /not text/],
    'hides the key under a false charset': [
      (_, r) => r.setHeader('content-type', 'text/plain; charset=utf-16le').end(`${KEY}.`),
      /charset/,
    ],
  };
  for (const [what, [handler, why, limits]] of Object.entries(unreadable)) {
    it(`reports the status, and no part of the body, of a reply that ${what}`, async () => {
      const { url, seen } = await tool(handler);
      const { outcome, reply } = await gateway.call({ url, tool: limits });
      assert.deepEqual([outcome, reply.status, seen.length], ['SUCCEEDED', 200, 1]);
      assert.match(reply.body, /^The tool's reply is not shown because [^_]+\.$/);
      assert.match(reply.body, why);
    });
  }

  describe('capture and omit', () => {
    const result = { capture: { '/token': 'session' }, omit: ['/users/*/ssn'], headers: ['x-token'] };
    const token = 'temporary/credential-1';

    it('seals a captured field, scrubs its copies and drops omitted fields', async () => {
      const body = `{"token":"temporary\\/credential-1","next":"?t=${encodeURIComponent(token)}","users":[{"id":9007199254740993,"ssn":1}]}`;
      const { reply, captured } = await answer((_, r) => r.setHeader('x-token', token).end(body), { result });
      assert.equal(reply.body, '{"token":"[sealed:session]","next":"?t=[redacted]","users":[{"id":9007199254740993}]}');
      assert.deepEqual(reply.headers, { 'x-token': '[redacted]' });
      assert.equal(unseal(keys, SESSION, captured.session).reveal(), token);
    });

    it('hides every duplicate of a captured key', async () => {
      const { reply } = await answer((_, r) => r.end('{"token":"first-value","token":"second-value"}'), { result });
      assert.doesNotMatch(reply.body, /value/);
    });

    it('hides the parts of a captured object wherever else they appear', async () => {
      const body = `{"token":{"kind":"aws","secretAccessKey":"${token}"},"kind":"aws","hint":"${token}"}`;
      const { reply } = await answer((_, r) => r.end(body), { result });
      assert.equal(reply.body, '{"token":"[sealed:session]","kind":"aws","hint":"[redacted]"}');
    });

    it('captures nothing from a reply without the field', async () => {
      const { reply, captured } = await answer((_, r) => r.writeHead(403).end('{"token":null,"error":"no"}'), {
        result,
      });
      assert.deepEqual([reply.body, captured], ['{"token":null,"error":"no"}', {}]);
    });

    it('withholds a reply that is not JSON', async () => {
      const handler: Handler = (_, response) => response.setHeader('x-token', token).end(`token=${token}`);
      const { reply } = await answer(handler, { result });
      assert.match(reply.body, /not shown because it is not JSON/);
      assert.deepEqual(reply.headers, {});
      assert.match((await answer(handler, { result: { omit: ['/ssn'] } })).reply.body, /not JSON/);
    });
  });
});
