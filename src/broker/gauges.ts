// These come from the database, so every replica reports the same. Each count reads a partial index, never all tasks.
import type { Registry } from 'prom-client';
import { readClock } from '../database/clock.js';
import type { Reader } from '../database/database.js';
import { clockOffset, Probes } from '../telemetry/probes.js';
import type { GatewayClient } from './handles/calls.js';

const HELD = `SELECT stage, count(*) AS tasks, sum(unknown_calls) AS unknown FROM tasks
  WHERE stage IS NOT NULL OR unknown_calls > 0 GROUP BY stage`;
// `coalesce` keeps the planner off the index of closed tasks, which grows until they are archived.
const TOTALS = `SELECT (SELECT count(*) FROM tasks WHERE closed_at IS NULL) AS "open", count(*) AS undeleted,
  authority_ms() - min(closed_at) AS oldest FROM tasks WHERE chore_at IS NOT NULL
  AND coalesce(closed_at, 0) > 0 AND store <> ''`;
const POLICY = 'SELECT version, expires_at / 1000 AS expiry FROM policies ORDER BY version DESC LIMIT 1';

async function takeCensus(database: Reader) {
  const offset = await clockOffset(() => readClock(database));
  const held = await database.query<{ stage: string | null; tasks: number; unknown: number }>(HELD);
  const [totals] = await database.query<{ open: number; undeleted: number; oldest: number | null }>(TOTALS);
  const [policy] = await database.query<{ version: number; expiry: number }>(POLICY);
  const tasks = { active: totals?.open ?? 0, awaiting_approval: 0, in_transition: 0, quarantined: 0 };
  for (const row of held) {
    if (row.stage === null) continue;
    if (row.stage === 'AWAITING_APPROVAL') tasks.awaiting_approval += row.tasks;
    else tasks[row.stage === 'QUARANTINED' ? 'quarantined' : 'in_transition'] += row.tasks;
    tasks.active = Math.max(0, tasks.active - row.tasks);
  }
  return { offset, tasks, totals, policy, unknown: held.reduce((sum, row) => sum + row.unknown, 0) };
}

type Census = Awaited<ReturnType<typeof takeCensus>>;

export function watchBroker(registry: Registry, database: Reader, gateway: GatewayClient): void {
  const probes = new Probes(registry);
  const census = probes.add('database', () => takeCensus(database));
  const journal = probes.add('gateway', () => clockOffset(async () => (await gateway.readJournalClock({})).now));
  const authority = async () => (await census())?.offset;
  probes.skew('process', 'authority', authority);
  probes.skew('journal', 'authority', authority, journal);

  probes.gaugeBy('phaselock_tasks', 'Open tasks, by state.', 'state', census, ({ tasks }) => tasks);
  const gauge = (name: string, help: string, read: (census: Census) => number | undefined) =>
    probes.gauge(name, help, census, (sample) => read(sample) ?? null);
  gauge('phaselock_unknown_outcomes', 'Calls whose outcome is unknown and not settled.', ({ unknown }) => unknown);
  gauge(
    'phaselock_undeleted_contexts',
    'Contexts of closed tasks that await deletion.',
    ({ totals }) => totals?.undeleted,
  );
  gauge(
    'phaselock_undeleted_context_age_seconds',
    'How long the oldest of them has waited.',
    ({ totals }) => (totals?.oldest ?? 0) / 1000,
  );
  gauge('phaselock_policy_version', 'The version of the newest policy.', ({ policy }) => policy?.version);
  gauge('phaselock_policy_expiry_timestamp_seconds', 'When the newest policy expires.', ({ policy }) => policy?.expiry);
}
