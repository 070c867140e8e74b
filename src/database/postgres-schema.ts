import { UsageError } from '../core/errors.js';
import type { Database, Schema, Transaction } from './database.js';
import { driverCode, startFault } from './faults.js';
import { migrate, storedVersion } from './migrations.js';
import type { PostgresConfig } from './postgres-config.js';
import { connectPostgres } from './postgres.js';

const UNDEFINED_TABLE = '42P01';
const INSUFFICIENT_PRIVILEGE = '42501';

/** Each part has a PostgreSQL schema of its own, so parts can share a database and roles can be kept apart. */
const namespaceOf = (schema: Schema): string => `phaselock_${schema.name.replace(/\W/g, '_').toLowerCase()}`;

async function isCurrent(database: Database, schema: Schema): Promise<boolean> {
  try {
    return (await storedVersion(database, schema)) === schema.migrations.length;
  } catch (error) {
    if (driverCode(error) === UNDEFINED_TABLE) return false;
    throw error;
  }
}

export class SchemaBehind extends UsageError {}

const behind = (schema: Schema): UsageError =>
  new SchemaBehind(
    `the PostgreSQL schema ${namespaceOf(schema)} is missing, out of date or closed to this role: ` +
      'run `phaselock migrate` as the role that owns it, and grant this role its use',
  );

const explain = (error: unknown, schema: Schema): unknown =>
  driverCode(error) === INSUFFICIENT_PRIVILEGE ? behind(schema) : startFault('the PostgreSQL database', error);

/** Only to roles that an administrator has let into the schema, as deploy/postgres-roles.sql does. */
async function grantToRoles(transaction: Transaction, schema: Schema): Promise<void> {
  for (const [role, grants] of Object.entries(schema.grants ?? {})) {
    const [admitted] = await transaction.query(
      "SELECT 1 FROM pg_roles WHERE rolname = ? AND has_schema_privilege(oid, ?, 'USAGE')",
      role,
      namespaceOf(schema),
    );
    if (admitted) for (const grant of grants) transaction.write(`GRANT ${grant} TO ${role}`);
  }
}

/** Replicas that start together take turns, and all but the first find nothing left to do. */
async function migrateInTurn(config: PostgresConfig, schema: Schema): Promise<void> {
  const namespace = namespaceOf(schema);
  const database = await connectPostgres(config, namespace, 0);
  try {
    await database.transaction(async (transaction) => {
      transaction.write('SELECT pg_advisory_xact_lock(hashtext(?))', namespace);
      // IF NOT EXISTS would demand the right to create schemas even where an administrator has made this one.
      const [exists] = await transaction.query('SELECT 1 FROM pg_namespace WHERE nspname = ?', namespace);
      if (!exists) transaction.write(`CREATE SCHEMA ${namespace}`);
      transaction.write(
        `CREATE OR REPLACE FUNCTION authority_ms() RETURNS bigint LANGUAGE sql VOLATILE
          AS 'SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint'`,
      );
      await migrate(transaction, schema, 'postgres');
      await grantToRoles(transaction, schema);
    });
  } finally {
    await database.close();
  }
}

/** Grants on a current schema too, for roles that were made after it. */
export const migratePostgres = (config: PostgresConfig, schema: Schema): Promise<void> =>
  migrateInTurn(config, schema).catch((error: unknown) => {
    throw explain(error, schema);
  });

/** Connects, and migrates if the schema is behind and the configuration and the role allow it. */
export async function openPostgres(config: PostgresConfig, schema: Schema): Promise<Database> {
  const database = await connectPostgres(config, namespaceOf(schema), config.timeoutMs);
  try {
    if (await isCurrent(database, schema)) return database;
    if (!config.migrate) throw behind(schema);
    await migrateInTurn(config, schema);
    return database;
  } catch (error) {
    await database.close();
    throw explain(error, schema);
  }
}
