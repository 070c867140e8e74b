import assert from 'node:assert/strict';
import { createHash, createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { certificates, KEY, useGateway } from './harness.js';
import { useTools, type Handler, type Seen } from './tool-server.js';

const echo: Handler = ({ url, headers, body }, response) => response.end(JSON.stringify({ url, headers, body }));

describe('gateway: injection', () => {
  const [gateway, tool] = [useGateway(), useTools()];

  it("[H18] sends a bearer token from the tenant's own path, and the reservation as the idempotency key", async () => {
    const { url, seen } = await tool();
    gateway.secrets.set('globex/key', 'globex-key');
    const request = { path: '/pay/{id}', query: ['dry'], idempotencyHeader: 'Idempotency-Key' };
    const args = '{"id":"a/b","dry":false,"amount":12.50,"ref":18446744073709551615}';
    const result = await gateway.call({ url: `${url}/v1/`, request, args, event: { tenant: 'globex' } });
    assert.equal(result.outcome, 'SUCCEEDED');
    assert.deepEqual(result.secretVersions, { key: '7' });
    assert.equal(seen[0].url, '/v1/pay/a%2Fb?dry=false');
    assert.equal(seen[0].headers.authorization, 'Bearer globex-key');
    assert.equal(seen[0].headers['idempotency-key'], result.reservation);
    assert.equal(seen[0].body, '{"amount":12.50,"ref":18446744073709551615}');
  });

  it('uses several secrets in one call: a named header and a sealed JSON field', async () => {
    const { url, seen } = await tool(echo);
    const inject = [
      { secret: 'key', as: 'header', name: 'X-Api-Key', prefix: 'Token ' },
      { secret: 'iban', as: 'json', pointer: '/payee/iban' },
    ];
    const { reply } = await gateway.call({ url, inject, sealed: { iban: 'DE89"3704' }, args: '{"payee":{"n":"Ann"}}' });
    assert.equal(seen[0].headers['x-api-key'], `Token ${KEY}`);
    assert.deepEqual(JSON.parse(seen[0].body), { payee: { n: 'Ann', iban: 'DE89"3704' } });
    assert.doesNotMatch(reply.body, new RegExp(`${KEY}|DE89`));
  });

  for (const [username, secret] of [
    ['ann', 'pä:ss wörd-1'],
    [undefined, 'ann:pä:ss wörd-1'],
  ]) {
    it(`sends a basic password with a colon and accents, ${username ? 'alone' : 'with its user'} in the secret`, async () => {
      const { url, seen } = await tool(({ headers }, response) =>
        response.end(`${headers.authorization} pä:ss wörd-1`),
      );
      gateway.secrets.set('acme/key', secret!);
      const { reply } = await gateway.call({ url, inject: [{ secret: 'key', as: 'basic', username }] });
      assert.equal(Buffer.from(seen[0].headers.authorization!.slice(6), 'base64').toString(), 'ann:pä:ss wörd-1');
      assert.match(reply.body, /^Basic \[[^\]]+\]=* \[[^\]]+\]$/);
    });
  }

  it('sends a key in the query or a form intact, and scrubs its encoded form', async () => {
    const { url, seen } = await tool(echo);
    gateway.secrets.set('acme/key', 'a+b&c=');
    for (const as of ['query', 'form']) {
      const inject = [{ secret: 'key', as, name: 'api_key' }];
      const { reply } = await gateway.call({ url, inject, request: { body: 'form' }, args: '{"q":"x&api_key=y"}' });
      assert.doesNotMatch(reply.body, /a%2Bb|a\+b/);
    }
    assert.deepEqual([...new URL(seen[0].url, url).searchParams], [['api_key', 'a+b&c=']]);
    assert.deepEqual([...new URLSearchParams(seen[1].body)].flat(), ['q', 'x&api_key=y', 'api_key', 'a+b&c=']);
  });

  it('never resolves a handle or a secret name that is passed as an argument', async () => {
    const { url, seen } = await tool();
    const args = JSON.stringify({ a: 'h'.repeat(43), b: '{key}', c: { secret: 'key' }, d: '[sealed:key]' });
    await gateway.call({ url, args });
    assert.equal(seen[0].body, args);
  });

  it('sends the text of a header argument as UTF-8', async () => {
    const { url, seen } = await tool();
    await gateway.call({ url, request: { headers: { 'x-note': '{note}' } }, args: '{"note":"é 日本"}' });
    assert.equal(Buffer.from(seen[0].headers['x-note'] as string, 'latin1').toString(), 'é 日本');
  });

  it('sends nothing if a secret does not suit its scheme', async () => {
    const { url, seen } = await tool();
    for (const [secret, injection] of [
      ['hunter2\r\nx: y', { as: 'bearer' }],
      ['', { as: 'bearer' }],
      ['hunter2', { as: 'basic' }],
      ['hunter2', { as: 'sigv4', region: 'r', service: 's' }],
    ] as const) {
      gateway.secrets.set('acme/key', secret);
      const { outcome, cause, detail } = await gateway.call({ url, inject: [{ secret: 'key', ...injection }] });
      assert.deepEqual([outcome, cause], ['NOT_EXECUTED', 'SECRET_MISSING']);
      assert.doesNotMatch(detail!, /hunter2/);
    }
    assert.equal(seen.length, 0);
  });

  describe('OAuth 2', () => {
    const client = (tokenUrl: string, more = {}) => [
      { secret: 'key', as: 'oauth2', tokenUrl, clientId: 'my app', clientAuth: 'basic', scope: 'pay', ...more },
    ];
    async function issuer(expires_in: number) {
      const server = await tool((_, response) =>
        response.end(JSON.stringify({ access_token: `access-token-${server.seen.length}`, expires_in })),
      );
      return server;
    }

    it('shares one fetch among parallel calls, but not among tenants or secrets, and never shows the token', async () => {
      const [tokens, { url, seen }] = [await issuer(3600), await tool(echo)];
      const spec = { url, inject: client(tokens.url) };
      gateway.secrets.set('acme/key', 'a+b:c-secret').set('globex/key', 'a+b:c-secret');
      const results = await Promise.all(Array.from({ length: 16 }, () => gateway.call(spec)));
      assert.equal(tokens.seen.length, 1);
      assert.equal(atob(tokens.seen[0].headers.authorization!.slice(6)), 'my%20app:a%2Bb%3Ac-secret');
      assert.equal(tokens.seen[0].body, 'grant_type=client_credentials&scope=pay');
      assert.ok(seen.every(({ headers }) => headers.authorization === 'Bearer access-token-1'));
      assert.ok(results.every(({ reply }) => /Bearer \[/.test(reply.body) && !reply.body.includes('access-token')));
      await gateway.call({ ...spec, event: { tenant: 'globex' } });
      gateway.secrets.set('acme/key', 'rotated-secret');
      await gateway.call(spec);
      assert.equal(tokens.seen.length, 3);
    });

    it('renews a token that lives two seconds before it ends', async () => {
      const [tokens, { url, seen }] = [await issuer(2), await tool()];
      const spec = { url, inject: client(tokens.url, { clientAuth: 'body' }) };
      await gateway.call(spec);
      await sleep(1100);
      await gateway.call(spec);
      assert.equal(seen[1].headers.authorization, 'Bearer access-token-2');
      assert.equal(new URLSearchParams(tokens.seen[0].body).get('client_secret'), KEY);
    });

    it('drops a token that the tool refuses, without repeating the call', async () => {
      const [tokens, { url, seen }] = [await issuer(3600), await tool((_, response) => response.writeHead(401).end())];
      const spec = { url, inject: client(tokens.url) };
      assert.equal((await gateway.call(spec)).outcome, 'FAILED');
      await gateway.call(spec);
      assert.deepEqual([seen.length, tokens.seen.length], [2, 2]);
    });

    it('does not call the tool without a token, and does not remember the failure', async () => {
      const { url, seen } = await tool();
      const answers: Handler[] = [
        (_, response) => response.writeHead(401).end(`{"error":"invalid_client","error_description":"${KEY}"}`),
        (_, response) => response.writeHead(503).end(`{"error":"${KEY}"}`),
        (_, response) => response.destroy(),
        (_, response) => response.end(KEY),
      ];
      const tokens = await tool((...request) => answers.shift()!(...request));
      for (const expected of [/401 \(invalid_client\)$/, /503$/, /connection failed/, /no bearer token$/]) {
        const { outcome, detail } = await gateway.call({ url, inject: client(tokens.url) });
        assert.equal(outcome, 'NOT_EXECUTED');
        assert.match(detail!, expected);
      }
      assert.equal(seen.length, 0);
    });
  });

  describe('AWS Signature Version 4', () => {
    const aws = {
      accessKeyId: 'AKIDMADEUP0000000001',
      secretAccessKey: 'made/up+secret',
      sessionToken: 'session/token+1',
    };

    function expectedSignature({ method, url, headers, body }: Seen, service: string): string {
      const sha = (text: string) => createHash('sha256').update(text).digest('hex');
      const [, scope, names] = /Credential=\w+\/(\S+), SignedHeaders=(\S+),/.exec(headers.authorization!)!;
      const [path, query] = url.split('?');
      const canonical = [
        method,
        service === 's3' ? path : path.replaceAll('%', '%25'),
        query.split('&').sort().join('&'),
        ...names.split(';').map((name) => `${name}:${headers[name] as string}`),
        '',
        names,
        sha(body),
      ].join('\n');
      const date = headers['x-amz-date'] as string;
      const steps = [date.slice(0, 8), 'eu-west-1', service, 'aws4_request'];
      return [...steps, ['AWS4-HMAC-SHA256', date, scope, sha(canonical)].join('\n')]
        .reduce<Buffer>(
          (key, text) => createHmac('sha256', key).update(text).digest(),
          Buffer.from(`AWS4${aws.secretAccessKey}`),
        )
        .toString('hex');
    }

    for (const service of ['execute-api', 's3']) {
      it(`signs for ${service}, and shows neither signature nor session token`, async () => {
        const { url, seen } = await tool(echo);
        gateway.secrets.set('acme/key', JSON.stringify(aws));
        const { reply } = await gateway.call({
          url,
          inject: [{ secret: 'key', as: 'sigv4', region: 'eu-west-1', service }],
          request: { path: '/o/{name}', query: ['z', 'a'] },
          args: '{"name":"a b(é)","z":["2","1"],"a":"x y*","text":"é"}',
        });
        const signature = expectedSignature(seen[0], service);
        assert.ok(seen[0].headers.authorization!.endsWith(`Signature=${signature}`));
        assert.match(seen[0].headers.authorization!, /;host;.*x-amz-security-token/);
        for (const hidden of [signature, ...Object.values(aws)]) assert.ok(!reply.body.includes(hidden));
      });
    }
  });

  describe('TLS', () => {
    it('presents a client certificate under a private CA, on a connection of its own', async () => {
      const { ca, server, client } = certificates();
      const [acme, globex] = [client('acme'), client('globex')];
      const { url } = await tool(
        ({ request }, response) => {
          const { subjectaltname } = (request.socket as TLSSocket).getPeerCertificate();
          response.end(`${subjectaltname} ${acme.key.split('\n')[2]}`);
        },
        { ...server, ca, requestCert: true },
      );
      gateway.secrets.set('acme/key', acme.cert + acme.key).set('globex/key', globex.key + globex.cert);
      const spec = { url, tool: { ca }, inject: [{ secret: 'key', as: 'clientCertificate' }] };
      assert.match((await gateway.call(spec)).reply.body, /\/acme.* \[[^\]]+\]$/);
      assert.match((await gateway.call({ ...spec, event: { tenant: 'globex' } })).reply.body, /\/globex/);
      gateway.secrets.set('acme/key', acme.cert);
      assert.equal((await gateway.call(spec)).cause, 'SECRET_MISSING');
    });

    it('sends nothing to a server with an untrusted certificate or another name', async () => {
      const { ca, server } = certificates();
      const { url, port, seen } = await tool(undefined, server);
      for (const spec of [{ url }, { url: `https://127.0.0.1:${port}`, tool: { ca } }]) {
        const { outcome, cause } = await gateway.call(spec);
        assert.deepEqual([outcome, cause], ['NOT_EXECUTED', 'TOOL_UNAVAILABLE']);
      }
      assert.equal(seen.length, 0);
    });
  });
});
