import { sha256 } from '../../core/digest.js';
import type { Stoppable } from '../../core/periodic.js';
import { followCredentials } from '../../database/server-access.js';
import { createClient } from './redis-client.js';
import { urlsOf, type RedisConfig } from './redis-config.js';
import { RedisConnection, type ScriptArgument } from './redis-connection.js';
import type { ScriptName } from './redis-scripts.js';
import { parseItem, parseState, refuseCorrupt } from './shape.js';
import type { Append, ContextStore, StoredContext, StoredItem, StoredState, Swap, SwapRejection } from './store.js';

// Members of a sorted set must differ, so an item's record is its id followed by its box.
const ID_BYTES = 8;

function toRecord({ id, box }: StoredItem): Buffer {
  const record = Buffer.allocUnsafe(ID_BYTES + box.length);
  box.copy(record, record.writeDoubleBE(id));
  return record;
}

const fromRecord = (record: Buffer): StoredItem =>
  record.length < ID_BYTES ? refuseCorrupt() : parseItem(record.readDoubleBE(), record.subarray(ID_BYTES));

type Field = Buffer | null | undefined;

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
    return (await this.#read(scope, []))?.state;
  }

  async read(scope: string, fromId = 0): Promise<StoredContext | undefined> {
    const found = await this.#read(scope, [fromId]);
    return found && { ...found.state, items: found.records.map(fromRecord) };
  }

  append(scope: string, append: Append): Promise<'COMMITTED' | 'REVISION_CONFLICT'> {
    return this.#write('appendContext', scope, append, [append.expected ?? '', append.evicted.join(' '), '', '']);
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

  async #read(scope: string, fromId: [] | [number]): Promise<{ state: StoredState; records: Buffer[] } | undefined> {
    const reply = await this.#run('readContext', scope, fromId);
    if (reply === null) return undefined;
    const [revision, digest, header, outbox, records] = reply as [Field, Field, Field, Field, Buffer[]];
    const state = parseState({
      revision: Number(revision?.toString() || undefined),
      digest: digest?.toString(),
      header: header?.toString(),
      outbox: outbox?.toString(),
    });
    return { state, records };
  }

  async #write<Answer>(
    script: ScriptName,
    scope: string,
    write: Append | Swap,
    own: ScriptArgument[],
  ): Promise<Answer> {
    const { revision, digest, header, outbox } = write.state;
    const args = [revision, digest, header, outbox, write.lifetimeMs, ...own];
    for (const item of write.items) args.push(item.id, toRecord(item));
    return String(await this.#run(script, scope, args)) as Answer;
  }

  #run(script: ScriptName, scope: string, args: ScriptArgument[]): Promise<unknown> {
    // The braces put all three keys in one cluster slot.
    const prefix = `phaselock:${this.config.namespace}:{${scope}}`;
    return this.connection().run(script, [`${prefix}:state`, `${prefix}:items`, `${prefix}:bar`], args);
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
