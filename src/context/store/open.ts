import { z } from 'zod';
import { redisConfig } from './redis-config.js';
import type { ContextStore } from './store.js';

export const storeConfig = z.union(
  [z.strictObject({ sqlite: z.string().min(1) }), z.strictObject({ redis: redisConfig })],
  { error: 'must be either {sqlite: PATH} or {redis: {url: URL}}' },
);
export type StoreConfig = z.infer<typeof storeConfig>;

/** Opens the configured store, loading only the driver that it needs. Redis need not be up yet. */
export async function openContextStore(config: StoreConfig): Promise<ContextStore> {
  if ('sqlite' in config) return (await import('./sqlite.js')).openSqliteStore(config.sqlite);
  return (await import('./redis.js')).openRedisStore(config.redis);
}
