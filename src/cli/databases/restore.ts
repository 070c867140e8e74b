import { markBrokerRestored } from '../../broker/evidence/restore.js';
import { UsageError } from '../../core/errors.js';
import { markJournalRestored } from '../../gateway/retention.js';
import type { ConfigurationFlags } from '../configuration.js';
import { readKeys } from '../evidence/files.js';
import { settingsOf, withExisting, type Owner } from './open.js';

const EFFECTS = {
  broker: 'closes every open task of every tenant',
  gateway: 'makes the outcome of every earlier call that the journal lacks UNKNOWN',
};

/** Prints the tasks that it closes as JSON Lines, for the orchestrator to open anew. */
export async function restoreCommand(owner: Owner, flags: ConfigurationFlags & { yes?: boolean }): Promise<void> {
  const settings = await settingsOf(owner, flags);
  if (!flags.yes) throw new UsageError(`this ${EFFECTS[owner]}; if a backup was just put back, add --yes`);
  await withExisting(owner, settings.database, async (database) => {
    if (owner === 'gateway') return markJournalRestored(database);
    const [keys, trusted] = [await readKeys(settings.keys), await readKeys(settings.trust.keys)];
    const trust = { ...settings.trust, keys: trusted };
    await markBrokerRestored({ database, keys, trust }, (task) => console.log(JSON.stringify(task)));
  });
  console.error(`the ${owner}'s database is safe to use`);
}
