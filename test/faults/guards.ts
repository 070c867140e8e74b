// Shows that the checker can fail: each guard is taken out of a copy of dist/, and a run must then notice.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { scratchFolder } from '../support/server-process.js';
import type { Violation } from './checker.js';
import { runTrial } from './trial.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const HANDLES = 'broker/handles/ledger.js';
const STEPS = 'broker/transitions/steps.js';

export interface Guard {
  promise: number;
  name: string;
  /** Each is a file, some text that it holds exactly once, and what takes its place. */
  edits: [string, string, string][];
  /** Whether only a crash makes it matter. */
  needsKills?: boolean;
}

export const GUARDS: Guard[] = [
  { promise: 1, name: 'a used handle is refused', edits: [[HANDLES, "(row.state !== 'ACTIVE')", '(false)']] },
  {
    promise: 1,
    name: 'the gateway runs a reservation once',
    edits: [['gateway/journal.js', 'found?.claim === id && found.receipt === null', 'found']],
  },
  {
    promise: 1,
    name: 'a call is charged to its grant',
    edits: [
      ['broker/handles/reserve.js', 'grant.usesLeft--;', ''],
      ['broker/handles/reserve.js', 'chargeRule(task, grant.record.rule, 1);', ''],
    ],
  },
  { promise: 1, name: 'a token passes for one request', edits: [[STEPS, 'attempt?.id === id', 'attempt']] },
  {
    promise: 2,
    name: 'an unlisted label is removed',
    edits: [['context/transition/fates.js', "fates[label] ?? 'remove'", "fates[label] ?? 'keep'"]],
  },
  {
    promise: 2,
    name: 'each epoch has a new key',
    edits: [[STEPS, 'newContextKey(change.keys, task.session)', 'task.key']],
  },
  {
    promise: 2,
    name: 'handles end with their epoch',
    edits: [
      [HANDLES, "(row.state === 'REVOKED')", '(false)'],
      [HANDLES, "(row.state !== 'ACTIVE')", "(row.state !== 'ACTIVE' && row.state !== 'REVOKED')"],
      [HANDLES, 'inEpoch && underPolicy && ofGrant', 'ofGrant'],
    ],
  },
  {
    promise: 3,
    name: "an export's evidence is stored",
    edits: [['broker/tasks/change.js', 'this.sql.write(', "if (body.type !== 'context.exported') this.sql.write("]],
  },
  {
    promise: 3,
    name: 'an eviction is recorded',
    edits: [['sidecar/writing.js', 'toRanges(idsOf(evicted))', '[]']],
  },
  {
    promise: 4,
    name: 'a handle is bound to its task',
    edits: [
      [HANDLES, '(row.session !== change.task.session)', '(false)'],
      [HANDLES, 'inEpoch && underPolicy && ofGrant', 'ofGrant'],
    ],
  },
  {
    promise: 5,
    name: 'cancelling thaws the task',
    edits: [['broker/transitions/requests.js', 'pending.cancelled = true;', 'return;']],
    needsKills: true,
  },
  {
    promise: 5,
    name: 'the sweep recovers stranded calls',
    edits: [['broker/sweep.js', 'await calls.recover(session);', ';']],
    needsKills: true,
  },
];

export function patchedCommand({ name, edits }: Guard): string {
  const folder = scratchFolder('unguarded');
  for (const entry of ['dist', 'package.json']) cpSync(join(ROOT, entry), join(folder, entry), { recursive: true });
  for (const entry of ['node_modules', 'proto', 'templates']) symlinkSync(join(ROOT, entry), join(folder, entry));
  for (const [file, text, replacement] of edits) {
    const parts = readFileSync(join(folder, 'dist', file), 'utf8').split(text);
    if (parts.length !== 2) throw new Error(`guard "${name}": dist/${file} has ${parts.length - 1} of: ${text}`);
    writeFileSync(join(folder, 'dist', file), parts.join(replacement));
  }
  return join(folder, 'dist/cli/main.js');
}

/** What the checker holds against the guard's own promise, in a run without the guard. */
export async function withoutGuard(guard: Guard, seed: number, operations = 2500): Promise<Violation[]> {
  const main = patchedCommand(guard);
  const run = guard.needsKills ? { sweep: ['after' as const], operations: 0 } : { sweep: [], operations, hasty: true };
  const { violations } = await runTrial({ arrangement: 'sqlite', main, seed, faults: 0, ...run });
  return violations.filter(({ promise }) => promise === guard.promise);
}
