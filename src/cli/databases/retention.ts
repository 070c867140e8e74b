import {
  backlogOf,
  markArchived,
  removeArchived,
  removeOrphans,
  removeUnusedPolicies,
  tenantsWithEvidence,
} from '../../broker/evidence/retention.js';
import { quote, UsageError } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import { readClock } from '../../database/clock.js';
import type { Database } from '../../database/database.js';
import { purgeJournal } from '../../gateway/retention.js';
import type { ConfigurationFlags } from '../configuration.js';
import { durationFlag } from '../duration-flag.js';
import { readKeys } from '../evidence/files.js';
import { writeArchive } from './archive.js';
import { settingsOf, withExisting, type Owner } from './open.js';

export interface RetentionFlags extends ConfigurationFlags {
  readonly olderThan: string;
  readonly archive?: string;
  readonly acceptRevoked?: string;
}

/** A tenant whose evidence cannot be archived keeps it, and does not hold up the others. */
async function retainEvidence(database: Database, ageMs: number, folder: string, keys: KeyRing): Promise<void> {
  const before = (await readClock(database)) - ageMs;
  const failures: string[] = [];
  for (const tenant of await tenantsWithEvidence(database)) {
    try {
      const backlog = await backlogOf(database, tenant, before);
      if (backlog) {
        console.log(`tenant ${quote(tenant)}: archived to ${await writeArchive(folder, tenant, backlog, keys)}`);
        await markArchived(database, tenant, backlog.last);
      }
      console.log(`tenant ${quote(tenant)}: removed ${await removeArchived(database, tenant, before)} tasks`);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      failures.push(error.message);
    }
  }
  await removeOrphans(database);
  console.log(`removed ${await removeUnusedPolicies(database)} policies`);
  if (failures.length > 0) throw new UsageError(failures.join('\n'));
}

export async function retentionCommand(owner: Owner, flags: RetentionFlags): Promise<void> {
  const { archive, acceptRevoked } = flags;
  const ageMs = durationFlag('--older-than', flags.olderThan);
  if ((owner === 'broker') !== Boolean(archive)) throw new UsageError('--archive is for the broker, which needs it');
  const settings = await settingsOf(owner, flags);
  await withExisting(owner, settings.database, async (database) => {
    if (archive) await retainEvidence(database, ageMs, archive, await readKeys(settings.trust.keys, acceptRevoked));
    else console.log(`removed ${await purgeJournal(database, ageMs)} calls from the journal`);
  });
}
