import { existsSync } from 'node:fs';
import { BROKER_SCHEMA } from '../../broker/schema.js';
import { UsageError } from '../../core/errors.js';
import type { Database } from '../../database/database.js';
import { openDatabase, type DatabaseConfig } from '../../database/open.js';
import { GATEWAY_SCHEMA } from '../../gateway/schema.js';
import { readConfiguration, type ConfigurationFlags } from '../configuration.js';

export const SCHEMAS = { broker: BROKER_SCHEMA, gateway: GATEWAY_SCHEMA };
export type Owner = keyof typeof SCHEMAS;

export async function settingsOf(owner: Owner, flags: ConfigurationFlags) {
  const { daemon } = await (owner === 'broker' ? import('../daemons/broker.js') : import('../daemons/gateway.js'));
  return readConfiguration(daemon.schema, flags);
}

/** Never makes a database: with a wrong path, the command would report success and leave the real one as it was. */
export async function withExisting(
  owner: Owner,
  config: DatabaseConfig,
  work: (database: Database) => Promise<void>,
): Promise<void> {
  if ('sqlite' in config && !existsSync(config.sqlite))
    throw new UsageError(`there is no database at ${config.sqlite}`);
  const existing = 'sqlite' in config ? config : { postgres: { ...config.postgres, migrate: false } };
  const database = await openDatabase(existing, SCHEMAS[owner]);
  await work(database).finally(() => database.close());
}
