import { readClock } from '../database/clock.js';
import type { Database } from '../database/database.js';
import type { Calls } from './handles/calls.js';
import { closeTask } from './tasks/lifecycle.js';
import { isClosed } from './tasks/snapshot.js';
import { brokerAccess, type Tasks } from './tasks/tasks.js';

const DUE = 'SELECT session FROM tasks WHERE due_at <= ? ORDER BY due_at LIMIT 1000';
const AT_ONCE = 16;

/** Closes expired tasks and recovers stranded calls. Any number of replicas may sweep at once. */
export async function sweep(
  database: Database,
  tasks: Tasks,
  calls: Calls,
  onError: (error: unknown) => void,
): Promise<void> {
  const due = (await database.query<{ session: string }>(DUE, await readClock(database))).values();
  const work = async () => {
    for (const { session } of due) {
      try {
        const hasCalls = await tasks.change(brokerAccess(session), async (change) => {
          if (isClosed(change)) await closeTask(change, 'expired');
          return change.task.calls.some((call) => call.dueAt <= change.now);
        });
        if (hasCalls) await calls.recover(session);
      } catch (error) {
        onError(error);
      }
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
}
