import { z } from 'zod';
import type { Database, Schema } from './database.js';
import { postgresConfig } from './postgres-config.js';

export const databaseConfig = z.union(
  [z.strictObject({ sqlite: z.string().min(1) }), z.strictObject({ postgres: postgresConfig })],
  { error: 'must be either {sqlite: PATH} or {postgres: {url: URL}}' },
);
export type DatabaseConfig = z.infer<typeof databaseConfig>;

/** Opens a database whose schema is current, loading only the driver that it needs. */
export async function openDatabase(config: DatabaseConfig, schema: Schema): Promise<Database> {
  if ('sqlite' in config) return (await import('./sqlite.js')).openSqlite(config.sqlite, schema);
  return (await import('./postgres-schema.js')).openPostgres(config.postgres, schema);
}

/** Migrates even where the configuration says `migrate: false`. */
export async function migrateDatabase(config: DatabaseConfig, schema: Schema): Promise<void> {
  if ('postgres' in config) return (await import('./postgres-schema.js')).migratePostgres(config.postgres, schema);
  await (await openDatabase(config, schema)).close();
}
