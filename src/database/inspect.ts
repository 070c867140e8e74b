import type { Database, Schema } from './database.js';
import type { DatabaseConfig } from './open.js';

export type InspectedDatabase = Pick<Database, 'query' | 'close'>;

/**
 * Opens a database for reading, without making or migrating it. It gives nothing where `openDatabase` would first do
 * either, and throws where that would fail.
 */
export async function inspectDatabase(config: DatabaseConfig, schema: Schema): Promise<InspectedDatabase | undefined> {
  if ('sqlite' in config) return (await import('./sqlite-inspect.js')).inspectSqlite(config.sqlite, schema);
  const { openPostgres, SchemaBehind } = await import('./postgres-schema.js');
  return openPostgres({ ...config.postgres, migrate: false }, schema).catch((error: unknown) => {
    if (error instanceof SchemaBehind && config.postgres.migrate) return undefined;
    throw error;
  });
}
