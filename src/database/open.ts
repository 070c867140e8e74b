import { z } from 'zod';
import type { Database, Schema } from './database.js';

export const databaseConfig = z.strictObject({ sqlite: z.string().min(1) });
export type DatabaseConfig = z.infer<typeof databaseConfig>;

/** Opens a database whose schema is current, loading only the driver that it needs. */
export async function openDatabase(config: DatabaseConfig, schema: Schema): Promise<Database> {
  return (await import('./sqlite.js')).openSqlite(config.sqlite, schema);
}

export async function migrateDatabase(config: DatabaseConfig, schema: Schema): Promise<void> {
  await (await openDatabase(config, schema)).close();
}
