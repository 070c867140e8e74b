import { z } from 'zod';
import type { ContextStore } from './store.js';

export const storeConfig = z.strictObject({ sqlite: z.string().min(1) });
export type StoreConfig = z.infer<typeof storeConfig>;

/** Opens the configured store, loading only the driver that it needs. */
export async function openContextStore(config: StoreConfig): Promise<ContextStore> {
  return (await import('./sqlite.js')).openSqliteStore(config.sqlite);
}
