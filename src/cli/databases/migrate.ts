import { migrateDatabase } from '../../database/open.js';
import type { ConfigurationFlags } from '../configuration.js';
import { SCHEMAS, settingsOf, type Owner } from './open.js';

export async function migrateCommand(owner: Owner, flags: ConfigurationFlags): Promise<void> {
  await migrateDatabase((await settingsOf(owner, flags)).database, SCHEMAS[owner]);
  console.log(`the ${owner}'s database is at version ${SCHEMAS[owner].migrations.length}`);
}
