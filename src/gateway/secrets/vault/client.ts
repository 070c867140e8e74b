import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { Pool } from 'undici';
import { fail } from '../../../core/errors.js';
import type { Stoppable } from '../../../core/periodic.js';
import type { Secret } from '../../../core/secret.js';
import { followCredentials } from '../../../database/server-access.js';
import { codeOf, MAX_SECRET_BYTES } from '../manager.js';
import { Backoff } from './backoff.js';
import type { VaultConfig } from './config.js';

export interface VaultRequest {
  /** Below `/v1/`, and already percent-encoded. */
  readonly path: string;
  readonly token?: Secret;
  /** Makes it a POST. */
  readonly body?: object;
}

export interface VaultReply {
  readonly status: number;
  readonly text: string;
}

const REQUEST_TIMEOUT_MS = 3000;
const RETRY_PAUSES_MS = [50, 250];
const LONGEST_BACKOFF_MS = 5000;

const OUTAGES: Record<number, string> = {
  307: 'it is a standby that does not forward requests',
  412: 'this node has not caught up',
  429: 'a rate limit is exceeded',
  501: 'it is not initialized',
  503: 'it is sealed or overloaded',
};

/** Vault's HTTP API. Outages are thrown as SECRET_UNAVAILABLE; every other reply is returned. */
export class VaultClient {
  /** By path: Vault can fail for one alone, as under a rate limit on it. */
  readonly #backoffs = new LRUCache<string, Backoff>({ max: 1000, memoMethod: () => new Backoff(LONGEST_BACKOFF_MS) });
  #pool: Pool | undefined;
  #following: Stoppable | undefined;

  private constructor(private readonly config: VaultConfig) {}

  static async open(config: VaultConfig): Promise<VaultClient> {
    const client = new VaultClient(config);
    client.#following = await followCredentials({ ...config, timeoutMs: REQUEST_TIMEOUT_MS }, ({ secureContext }) => {
      void client.#pool?.close();
      client.#pool = new Pool(new URL(config.url).origin, {
        connections: 32,
        maxResponseSize: 2 * MAX_SECRET_BYTES,
        connect: { secureContext, timeout: REQUEST_TIMEOUT_MS },
      });
    });
    return client;
  }

  send(request: VaultRequest): Promise<VaultReply> {
    return this.#backoffs.memo(request.path).attempt(async () => {
      const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      for (const pause of RETRY_PAUSES_MS) {
        try {
          return await this.#sendOnce(request, signal);
        } catch (error) {
          if (signal.aborted) throw error;
          await sleep(pause);
        }
      }
      return this.#sendOnce(request, signal);
    });
  }

  async #sendOnce({ path, token, body }: VaultRequest, signal: AbortSignal): Promise<VaultReply> {
    let reply: VaultReply;
    try {
      const response = await (this.#pool as Pool).request({
        method: body ? 'POST' : 'GET',
        path: `/v1/${path}`,
        headers: {
          'x-vault-request': 'true',
          'x-vault-token': token?.reveal(),
          'x-vault-namespace': this.config.namespace,
        },
        body: body && JSON.stringify(body),
        signal,
      });
      reply = { status: response.statusCode, text: await response.body.text() };
    } catch (error) {
      const cause = signal.aborted ? 'did not answer in time' : `cannot be reached: ${codeOf(error)}`;
      fail('SECRET_UNAVAILABLE', `Vault ${cause}`);
    }
    const { status } = reply;
    if ([200, 204, 400, 403, 404].includes(status)) return reply;
    fail('SECRET_UNAVAILABLE', `Vault answered ${status}: ${OUTAGES[status] ?? 'an unexpected status'}`);
  }

  async close(): Promise<void> {
    await this.#following?.stop();
    await this.#pool?.destroy();
  }
}
