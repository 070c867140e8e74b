// The step after a backup of the broker's database is put back. The backup cannot know what a task has spent since, which
// epoch it reached or whether it was revoked, so no task that it holds as open can safely go on.
import { Registry } from 'prom-client';
import type { KeyRing } from '../../core/keys.js';
import type { Database } from '../../database/database.js';
import type { PolicyTrust } from '../../policy/bundle.js';
import { Admission, tenantLimits } from '../admission.js';
import { BrokerMetrics } from '../metrics.js';
import { Policies } from '../policies.js';
import { closeTask } from '../tasks/lifecycle.js';
import { brokerAccess, Tasks } from '../tasks/tasks.js';
import { checkpointTenant } from './checkpoints.js';

const OPEN = 'SELECT session, tenant, task FROM tasks WHERE closed_at IS NULL LIMIT 200';
const RECORD = `INSERT INTO restores (restored_at) VALUES (authority_ms()) ON CONFLICT DO NOTHING`;
const TENANTS = 'SELECT tenant FROM tasks UNION SELECT tenant FROM checkpoints';

interface Named {
  readonly tenant: string;
  readonly task: string;
}

/** Closes every open task, and marks every later checkpoint with the restore. If it is cut short, run it again. */
export async function markBrokerRestored(
  { database, keys, trust }: { database: Database; keys: KeyRing; trust: PolicyTrust },
  onClosed: (task: Named) => void,
): Promise<void> {
  const admission = new Admission(tenantLimits.parse({}));
  const tasks = new Tasks(database, keys, new Policies(database, trust), admission, new BrokerMetrics(new Registry()));
  await database.transaction(async (sql) => sql.write(RECORD));
  for (let open; (open = await database.query<Named & { session: string }>(OPEN)).length > 0;) {
    await Promise.all(
      open.map(async ({ session, ...named }) => {
        await tasks.change(brokerAccess(session), (change) => closeTask(change, 'restored'));
        onClosed(named);
      }),
    );
  }
  for (const { tenant } of await database.query<{ tenant: string }>(TENANTS)) {
    await checkpointTenant(database, keys, tenant);
  }
}
