import { accessSync, constants, existsSync } from 'node:fs';
import { dirname, resolve, sep } from 'node:path';
import Driver from 'better-sqlite3';
import type { Reader, Schema, SqlValue } from './database.js';
import { storedVersion } from './migrations.js';

const nearestExisting = (path: string): string => (existsSync(path) ? path : nearestExisting(dirname(path)));

export async function inspectSqlite(
  path: string,
  schema: Schema,
): Promise<(Reader & { close(): Promise<void> }) | undefined> {
  const file = resolve(path);
  // SQLite writes its log beside the file.
  accessSync(nearestExisting(dirname(file)) + sep, constants.W_OK | constants.X_OK);
  if (!existsSync(file)) return undefined;
  accessSync(file, constants.R_OK | constants.W_OK);

  // Only a writer removes the empty log that opening makes, and only a writer would move an existing log into the file.
  const driver = new Driver(file, { fileMustExist: true, readonly: existsSync(`${file}-wal`) });
  const database = {
    query: async <Row>(sql: string, ...parameters: SqlValue[]) => driver.prepare(sql).all(...parameters) as Row[],
    close: async () => void driver.close(),
  };
  let current = false;
  try {
    driver.function('authority_ms', () => Date.now());
    const [versions] = await database.query("SELECT name FROM sqlite_schema WHERE name = 'schema_versions'");
    current = versions !== undefined && (await storedVersion(database, schema)) === schema.migrations.length;
    return current ? database : undefined;
  } finally {
    if (!current) driver.close();
  }
}
