import { once } from 'node:events';
import http, { type IncomingMessage, type ServerResponse } from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';

export interface Seen {
  method: string;
  url: string;
  headers: IncomingMessage['headers'];
  body: string;
  request: IncomingMessage;
}

export type Handler = (seen: Seen, response: ServerResponse) => unknown;

/** Loopback tools that last until the end of the current test. Call it inside `describe`. */
export function useTools() {
  const servers: http.Server[] = [];
  afterEach(() => {
    for (const server of servers.splice(0)) server.close().closeAllConnections();
  });
  return async (handler: Handler = (_, response) => response.end('{}'), tls?: https.ServerOptions) => {
    const seen: Seen[] = [];
    const listener = async (request: IncomingMessage, response: ServerResponse) => {
      const body = Buffer.concat(await request.toArray()).toString();
      seen.push({ method: request.method!, url: request.url!, headers: request.headers, body, request });
      await handler(seen.at(-1)!, response);
    };
    const server = tls ? https.createServer(tls, listener) : http.createServer(listener);
    servers.push(server);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const { port } = server.address() as AddressInfo;
    return { url: tls ? `https://localhost:${port}` : `http://127.0.0.1:${port}`, port, seen, server };
  };
}
