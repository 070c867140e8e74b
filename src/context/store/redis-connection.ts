import type { Cluster, Redis } from 'ioredis';
import { messageOf, type PhaselockError } from '../../core/errors.js';
import { MAX_WAITING, refuseOverload, storeFault } from '../../database/faults.js';
import type { ScriptName } from './redis-scripts.js';

export type ScriptArgument = string | number | Buffer;
type ScriptMethods = Record<`${ScriptName}Buffer`, (keys: string[], args: ScriptArgument[]) => Promise<unknown>>;

/** A call rides out a reconnection this long, and fails if that is not enough. */
const RECONNECT_WAIT_MS = 1000;

/** Most errors have their code in their text alone: WRONGPASS, NOPERM, OOM. */
function redisFault(error: unknown): PhaselockError {
  const { code, lastNodeError } = error as { code?: string; lastNodeError?: unknown };
  if (lastNodeError) return redisFault(lastNodeError);
  const message = messageOf(error);
  return storeFault('Redis', Object.assign(new Error(message), { code: code ?? /\b[A-Z_]{3,}\b/.exec(message)?.[0] }));
}

/** Runs scripts on a client that may be between connections. */
export class RedisConnection {
  #running = 0;
  #closing = false;
  #lastError: unknown;
  #reconnecting: Promise<void> | undefined;

  constructor(private readonly client: Redis | Cluster) {
    for (const event of ['error', 'node error']) client.on(event, (error: unknown) => (this.#lastError = error));
    client.on('ready', () => (this.#lastError = undefined));
  }

  /** Resolves when the client is connected, or has had a fair chance to. */
  async connected(): Promise<void> {
    if (this.client.status === 'ready' || this.client.status === 'end') return;
    await (this.#reconnecting ??= new Promise((resolve) => {
      const finish = () => {
        clearTimeout(timer);
        this.client.off('ready', finish);
        this.#reconnecting = undefined;
        resolve();
      };
      const timer = setTimeout(finish, RECONNECT_WAIT_MS);
      this.client.on('ready', finish);
    }));
  }

  run(script: ScriptName, keys: string[], args: ScriptArgument[]): Promise<unknown> {
    return this.#send(() => (this.client as unknown as ScriptMethods)[`${script}Buffer`](keys, args));
  }

  /** A sorted set's members from a score on. It is no script, because Lua hashes every byte that passes through it. */
  range(key: string, from: number): Promise<Buffer[]> {
    return this.#send(() => this.client.zrangebyscoreBuffer(key, from, '+inf'));
  }

  async #send<Reply>(command: () => Promise<Reply>): Promise<Reply> {
    if (this.#running >= MAX_WAITING) refuseOverload();
    this.#running++;
    try {
      if (this.client.status !== 'ready') await this.connected();
      if (this.client.status !== 'ready') throw this.#lastError ?? new Error('not connected');
      this.#gather();
      return await command();
    } catch (error) {
      throw redisFault(error);
    } finally {
      if (--this.#running === 0 && this.#closing) this.client.disconnect();
    }
  }

  /** The commands of one event share a write. A cluster's client has no single socket. */
  #gather(): void {
    const socket = 'stream' in this.client ? this.client.stream : undefined;
    if (!socket || socket.writableCorked) return;
    socket.cork();
    process.nextTick(() => socket.uncork());
  }

  /** Disconnects once the running calls have their answers. */
  close(): void {
    this.#closing = true;
    if (this.#running === 0) this.client.disconnect();
  }
}
