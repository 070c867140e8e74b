import { createSecureContext, type SecureContext } from 'node:tls';
import { LRUCache } from 'lru-cache';
import { Pool } from 'undici';
import { sha256 } from '../../core/digest.js';
import { fail } from '../../core/errors.js';
import type { Secret } from '../../core/secret.js';
import type { Tool } from '../../policy/policy.js';
import { exchange, type ExchangeOptions, type RawReply, type WireRequest } from './exchange.js';
import { guardedConnector, type Network } from './guard.js';

/** Where requests go, and under whose rules. The origin is the tool's own or that of its token endpoint. */
export interface Route {
  readonly tool: Tool;
  readonly origin: string;
  /** PEM: a certificate chain and its private key. */
  readonly clientCertificate?: Secret;
}

function tlsContext({ tool, origin, clientCertificate }: Route): SecureContext | undefined {
  const pem = clientCertificate?.reveal();
  if (!origin.startsWith('https:')) {
    return pem === undefined ? undefined : fail('EGRESS_DENIED', 'a client certificate needs an HTTPS URL');
  }
  try {
    return createSecureContext({ ca: tool.ca, cert: pem, key: pem });
  } catch {
    fail('SECRET_MISSING', 'the client certificate is not a PEM chain with its unencrypted private key');
  }
}

/** Keep-alive connections to tools. It follows no redirect, repeats no request and reads no proxy variable. */
export class Egress {
  readonly #rules = new WeakMap<Tool, string>();
  // A connection is reused only under the rules and the client certificate that it was opened with.
  readonly #pools = new LRUCache<string, Pool>({ max: 1024, dispose: (pool) => pool.close(() => {}) });

  constructor(private readonly network: Network) {}

  send(route: Route, request: WireRequest, options?: ExchangeOptions): Promise<RawReply> {
    return exchange(this.#pool(route), request, route.tool, options);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#pools.values()].map((pool) => pool.destroy()));
  }

  #pool(route: Route): Pool {
    const { tool, origin, clientCertificate } = route;
    let rules = this.#rules.get(tool);
    if (!rules) this.#rules.set(tool, (rules = sha256(JSON.stringify(tool))));
    const key = `${origin} ${rules} ${clientCertificate ? sha256(clientCertificate.reveal()) : ''}`;
    let pool = this.#pools.get(key);
    if (!pool) {
      const connect = guardedConnector(tool, tlsContext(route), this.network);
      pool = new Pool(origin, { connect, pipelining: 1, headersTimeout: 0, bodyTimeout: 0 });
      this.#pools.set(key, pool);
    }
    return pool;
  }
}
