import { UsageError } from '../core/errors.js';
import type { Reader, Schema, Transaction } from './database.js';

/** How many migrations the database has had. Refuses one that a newer release has changed. */
export async function storedVersion(reader: Reader, { name, migrations }: Schema): Promise<number> {
  const [row] = await reader.query<{ version: number }>('SELECT version FROM schema_versions WHERE name = ?', name);
  const version = row?.version ?? 0;
  if (version > migrations.length) {
    throw new UsageError(
      `the ${name} database is from a newer release of Phaselock: ` +
        `its schema is at version ${version}, and this release knows ${migrations.length}`,
    );
  }
  return version;
}

/** Brings a schema up to date. The caller keeps other migrators out for the length of the transaction. */
export async function migrate(transaction: Transaction, schema: Schema, engine: 'sqlite' | 'postgres'): Promise<void> {
  transaction.write('CREATE TABLE IF NOT EXISTS schema_versions (name TEXT PRIMARY KEY, version BIGINT NOT NULL)');
  const pending = schema.migrations.slice(await storedVersion(transaction, schema));
  if (pending.length === 0) return;
  for (const step of pending.flat()) {
    const sql = typeof step === 'string' ? step : step[engine];
    if (sql) transaction.write(sql);
  }
  transaction.write(
    'INSERT INTO schema_versions (name, version) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET version = excluded.version',
    schema.name,
    schema.migrations.length,
  );
}
