import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { EmptyResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { z } from 'zod';
import { KEY, useGateway } from './harness.js';
import { useTools, type Handler } from './tool-server.js';

const request = { protocol: 'mcp', name: 'pay' };

describe('gateway: MCP', () => {
  const [gateway, tool] = [useGateway(), useTools()];

  /** The SDK's own server, with sessions. */
  async function sdkServer(enableJsonResponse: boolean) {
    const sessions = new Map<string, StreamableHTTPServerTransport>();
    const served = await tool(async ({ request, headers, body }, response) => {
      let transport = sessions.get(headers['mcp-session-id'] as string);
      if (!transport) {
        const server = new McpServer({ name: 'payments', version: '1' });
        server.registerTool('pay', { inputSchema: { iban: z.string(), amount: z.number() } }, async (input, extra) => {
          if (!enableJsonResponse) await extra.sendRequest({ method: 'ping' }, EmptyResultSchema);
          const text = `paid ${input.amount} to ${input.iban} with ${extra.requestInfo!.headers.authorization as string}`;
          return { content: [{ type: 'text', text }], isError: input.amount < 0 };
        });
        transport = new StreamableHTTPServerTransport({
          sessionIdGenerator: randomUUID,
          enableJsonResponse,
          onsessioninitialized: (id) => void sessions.set(id, transport!),
        });
        await server.connect(transport);
      }
      await transport.handleRequest(request, response, body ? JSON.parse(body) : undefined);
    });
    return { ...served, sessions };
  }

  /** A server that shakes hands properly and leaves `tools/call` to the test. */
  const rawServer = (onCall: Handler) =>
    tool((seen, response) => {
      const { method, id } = JSON.parse(seen.body);
      if (method === 'tools/call') return onCall(seen, response);
      const result = {
        protocolVersion: '2025-06-18',
        capabilities: { tools: {} },
        serverInfo: { name: 'raw', version: '1' },
      };
      if (method !== 'initialize') return response.writeHead(202).end();
      return response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id, result }));
    });
  const responseTo = (body: string, rest: string) => `{"jsonrpc":"2.0","id":${JSON.parse(body).id},${rest}}`;
  const SSE = { 'content-type': 'text/event-stream' };

  for (const json of [true, false]) {
    it(`calls the SDK's server, answering in ${json ? 'JSON' : 'events'}, with one session for each call`, async () => {
      const { url, seen, sessions } = await sdkServer(json);
      const inject = [
        { secret: 'key', as: 'bearer' },
        { secret: 'iban', as: 'json', pointer: '/iban' },
      ];
      const spec = { url: `${url}/mcp`, request, inject, sealed: { iban: 'DE89370400440532013000' } };
      const paid = await gateway.call({ ...spec, args: '{"amount":5}' });
      assert.deepEqual([paid.outcome, paid.reply.body], ['SUCCEEDED', 'paid 5 to [redacted] with Bearer [redacted]']);
      assert.equal((await gateway.call({ ...spec, args: '{"amount":-1}' })).outcome, 'FAILED');
      assert.equal(sessions.size, 2);
      while (seen.filter(({ method }) => method === 'DELETE').length < 2) await sleep(10);
      assert.ok(seen.every(({ url, headers }) => url === '/mcp' && headers.authorization === `Bearer ${KEY}`));
    });
  }

  it('keeps 64-bit numbers both ways, and applies omit to the structured result of a stream that stays open', async () => {
    const { url, seen } = await rawServer(({ body }, response) => {
      const result =
        '"result":{"content":[{"type":"text","text":"ssn 1"}],"structuredContent":{"id":9007199254740993,"ssn":1}}';
      response.writeHead(200, SSE).write(`id: 1\ndata:\n\ndata: ${responseTo(body, result)}\n\n`);
    });
    const { reply } = await gateway.call({
      url,
      request,
      args: '{"id":18446744073709551615}',
      result: { omit: ['/ssn'] },
    });
    assert.equal(reply.body, '{"id":9007199254740993}');
    assert.match(seen.at(-1)!.body, /"arguments":\{"id":18446744073709551615\}/);
  });

  it('passes on a JSON-RPC error, scrubbed, even from a compressed stream', async () => {
    const { url } = await rawServer(({ body }, response) => {
      const event = `data: ${responseTo(body, `"error":{"code":-32602,"message":"${KEY}"}`)}\n\n`;
      response.writeHead(200, { ...SSE, 'content-encoding': 'gzip' }).end(gzipSync(event));
    });
    const { outcome, reply } = await gateway.call({ url, request });
    assert.deepEqual([outcome, reply.body], ['FAILED', '{"code":-32602,"message":"[redacted]"}']);
  });

  it('does not follow a redirect, even within the origin', async () => {
    const { url, seen } = await rawServer((_, response) => response.writeHead(307, { location: '/other' }).end());
    const { outcome, reply } = await gateway.call({ url, request });
    assert.deepEqual([outcome, reply.status, seen.length], ['FAILED', 307, 3]);
  });

  it('has executed nothing if the handshake fails', async () => {
    for (const handler of [
      (_, response) => response.writeHead(401).end(KEY),
      (_, response) => response.end(KEY),
      ({ body }, response) => response.end(responseTo(body, `"error":{"code":1,"message":"${KEY}"}`)),
    ] as Handler[]) {
      const { url, seen } = await tool(handler);
      const { outcome, cause, detail } = await gateway.call({ url, request });
      assert.deepEqual([outcome, cause, seen.length], ['NOT_EXECUTED', 'TOOL_UNAVAILABLE', 1]);
      assert.ok(!detail!.includes(KEY));
    }
  });

  it('does not know the outcome, and does not resume, if no response can be read', async () => {
    for (const handler of [
      (_, response) => response.writeHead(200, SSE).end('id: 1\nretry: 1\ndata:\n\n'),
      (_, response) => response.writeHead(200, SSE).write(`data: ${'x'.repeat(70_000)}`),
      (_, response) => response.writeHead(200, SSE).write(Buffer.from([0xff, 0xff])),
      (_, response) => response.destroy(),
    ] as Handler[]) {
      const { url, seen } = await rawServer(handler);
      assert.deepEqual([(await gateway.call({ url, request })).outcome, seen.length], ['UNKNOWN', 3]);
    }
  });
});
