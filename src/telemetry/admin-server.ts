import { createServer } from 'node:http';
import type { Registry } from 'prom-client';
import { listenOn, parseAddress } from '../core/address.js';
import { messageOf } from '../core/errors.js';

export interface AdminOptions {
  readonly listen: string;
  readonly registry: Registry;
  /** Throws with the cause, which the response shows, while the daemon cannot serve. */
  readonly ready: () => Promise<void>;
}

export interface AdminServer {
  /** Without a path. */
  readonly url: string;
  close(): Promise<void>;
}

/** Plain HTTP, since a kubelet's probe has no client certificate. `/healthz` depends on nothing. */
export async function startAdminServer({ listen, registry, ready }: AdminOptions): Promise<AdminServer> {
  // Requests that overlap share one check, so a flood of them costs the stores nothing more.
  let checking: Promise<void> | undefined;
  async function answer(path: string | undefined): Promise<[status: number, body: string]> {
    if (path === '/metrics') return [200, await registry.metrics()];
    if (path === '/readyz') await (checking ??= ready().finally(() => (checking = undefined)));
    else if (path !== '/healthz') return [404, 'try /metrics, /healthz or /readyz\n'];
    return [200, 'ok\n'];
  }

  const server = createServer((request, response) => {
    response.setHeader('content-type', registry.contentType).setHeader('x-content-type-options', 'nosniff');
    answer(request.url?.split('?')[0]).then(
      ([status, body]) => response.writeHead(status).end(body),
      (error: unknown) => response.writeHead(503).end(`${messageOf(error)}\n`),
    );
  });
  return {
    url: `http://${await listenOn(server, parseAddress(listen))}`,
    close: () => new Promise((resolve) => server.close(() => resolve()).closeAllConnections()),
  };
}
