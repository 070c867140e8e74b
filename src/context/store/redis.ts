import { sha256 } from '../../core/digest.js';
import { perhapsUnused } from '../../core/meanwhile.js';
import type { Stoppable } from '../../core/periodic.js';
import { followCredentials } from '../../database/server-access.js';
import { createClient } from './redis-client.js';
import { urlsOf, type RedisConfig } from './redis-config.js';
import { RedisConnection, type ScriptArgument } from './redis-connection.js';
import type { ScriptName } from './redis-scripts.js';
import { parseBox, parseState, refuseCorrupt } from './shape.js';
import type { Append, ContextStore, StoredContext, StoredBox, StoredState, Swap, SwapRejection } from './store.js';

// Members of a sorted set must differ, so a box's record starts with its id.
const ID_BYTES = 8;

function toRecord({ id, box }: StoredBox): Buffer {
  const record = Buffer.allocUnsafe(ID_BYTES + box.length);
  box.copy(record, record.writeDoubleBE(id));
  return record;
}

const fromRecord = (record: Buffer): StoredBox =>
  record.length < ID_BYTES ? refuseCorrupt() : parseBox(record.readDoubleBE(), record.subarray(ID_BYTES));

/** Redis may be down at start and its nodes change at failover, so the id comes from the configuration alone. */
function storeId(config: RedisConfig): string {
  const addresses = urlsOf(config).map(({ host, port }) => `${host} ${port}`);
  const place = config.id ?? sha256(JSON.stringify([addresses.sort(), config.sentinel?.master])).slice(-32);
  return `redis:${place}:${config.namespace}`;
}

class RedisStore implements ContextStore {
  readonly id: string;

  constructor(
    private readonly config: RedisConfig,
    private readonly connection: () => RedisConnection,
    private readonly credentials: Stoppable,
  ) {
    this.id = storeId(config);
  }

  async peek(scope: string): Promise<StoredState | undefined> {
    const reply = await this.#run('readContext', scope, []);
    if (reply === null) return undefined;
    const [revision, digest, header, outbox] = (reply as (Buffer | null)[]).map((field) => field?.toString());
    return parseState({ revision: Number(revision || undefined), digest, header, outbox });
  }

  async read(scope: string, fromId = 0): Promise<StoredContext | undefined> {
    // The state's answer comes first, since it also says whether the items' key is of the wrong type.
    const [, items] = this.#keys(scope);
    const records = perhapsUnused(this.connection().range(items, fromId));
    const state = await this.peek(scope);
    return state && { boxes: (await records).map(fromRecord), ...state };
  }

  append(scope: string, append: Append): Promise<'COMMITTED' | 'REVISION_CONFLICT'> {
    return this.#write('appendContext', scope, append, [append.expected ?? '', append.emptied.join(' '), '', '']);
  }

  swap(scope: string, swap: Swap): Promise<'COMMITTED' | SwapRejection> {
    const expected = swap.expected === 'anything' ? '' : `${swap.expected.sequence} ${swap.expected.digest ?? ''}`;
    return this.#write('swapContext', scope, swap, [expected, swap.sequence, swap.tokenDigest, swap.leaseExpiresAt]);
  }

  async settle(
    scope: string,
    token: { sequence: number; digest: string },
    lifetimeMs: number,
  ): Promise<'COMMITTED' | 'BARRED'> {
    const reply = await this.#run('settleSwap', scope, [token.sequence, token.digest, lifetimeMs]);
    return String(reply) as 'COMMITTED' | 'BARRED';
  }

  async remove(scope: string): Promise<number> {
    return Number(await this.#run('removeContext', scope, []));
  }

  async now(): Promise<number> {
    return Number(await this.#run('readClock', '0'.repeat(64), []));
  }

  async close(): Promise<void> {
    await this.credentials.stop();
    this.connection().close();
  }

  async #write<Answer>(
    script: ScriptName,
    scope: string,
    write: Append | Swap,
    own: ScriptArgument[],
  ): Promise<Answer> {
    const { revision, digest, header, outbox } = write.state;
    const args = [revision, digest, header, outbox, write.lifetimeMs, ...own];
    for (const box of write.boxes) args.push(box.id, toRecord(box));
    return String(await this.#run(script, scope, args)) as Answer;
  }

  /** The braces put all three keys in one cluster slot. */
  #keys(scope: string): [state: string, items: string, bar: string] {
    const prefix = `phaselock:${this.config.namespace}:{${scope}}`;
    return [`${prefix}:state`, `${prefix}:items`, `${prefix}:bar`];
  }

  #run(script: ScriptName, scope: string, args: ScriptArgument[]): Promise<unknown> {
    return this.connection().run(script, this.#keys(scope), args);
  }
}

/** When its password or certificates change, the store moves to a new connection and lets the old one finish. */
export async function openRedisStore(config: RedisConfig): Promise<ContextStore> {
  let connection: RedisConnection;
  const credentials = await followCredentials(config, async (current) => {
    const next = new RedisConnection(createClient(config, current));
    await next.connected();
    const previous = connection as RedisConnection | undefined;
    connection = next;
    previous?.close();
  });
  return new RedisStore(config, () => connection, credentials);
}
