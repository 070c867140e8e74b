import { sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import type { Edge, Policy } from '../../policy/policy.js';
import type { TaskChange } from '../tasks/change.js';
import type { Snapshot } from '../tasks/snapshot.js';
import type { GrantState, TaskState } from '../tasks/state.js';

export const findGrant = (task: TaskState, name: string): GrantState | undefined =>
  task.grants.find((grant) => grant.record.name === name);

export const requireGrant = (task: TaskState, name: string): GrantState =>
  findGrant(task, name) ?? fail('GRANT_UNKNOWN', `this phase has no grant ${quote(name)}`);

const usedOf = (task: TaskState, rule: string) => task.used.find(([name]) => name === rule);

export function usesLeft(task: TaskState, { record, usesLeft }: GrantState): number {
  if (task.bar?.rules.some((rule) => rule === record.rule || rule === '*')) return 0;
  return Math.max(0, Math.min(usesLeft, record.usesPerTask - (usedOf(task, record.rule)?.[1] ?? 0)));
}

export function grantStatus({ task, now }: Snapshot, grant: GrantState): 'ACTIVE' | 'SPENT' | 'EXPIRED' | 'REVOKED' {
  if (grant.revoked) return 'REVOKED';
  if (now >= grant.record.expiresAt) return 'EXPIRED';
  return usesLeft(task, grant) > 0 ? 'ACTIVE' : 'SPENT';
}

export function assertGrantActive(snapshot: Snapshot, grant: GrantState): void {
  const status = grantStatus(snapshot, grant);
  if (status !== 'ACTIVE') fail(`GRANT_${status}`, `grant ${quote(grant.record.name)} is ${status.toLowerCase()}`);
}

/** Takes `uses` from a rule's allowance for the task. A negative number gives them back. */
export function chargeRule(task: TaskState, rule: string, uses: number): void {
  const used = usedOf(task, rule);
  if (used) used[1] += uses;
  else task.used.push([rule, uses]);
}

function newGrant(
  now: number,
  policy: Policy,
  rule: string,
  value: { name: string; version: string; sealed: boolean; sourceDigest?: string },
): GrantState {
  const { secret, tool, operations, uses, usesPerTask, lifetime } =
    policy.grants[rule] ?? fail('GRANT_UNKNOWN', `the policy has no grant ${quote(rule)}`);
  const expiresAt = now + Math.min(lifetime, policy.laneLifetimes.secret_handles);
  const { name, version, sealed, sourceDigest } = value;
  const record = { name, rule, secret, audience: tool, operations, uses, usesPerTask, expiresAt, sourceDigest };
  return { record, version, sealed, usesLeft: uses, revoked: false };
}

export const sourceOf = (policy: Policy, rule: string) => policy.secrets[policy.grants[rule]?.secret ?? ''];

/** The grants on secrets from the manager that a phase gives on entry. */
export function entryGrants({ now }: Snapshot, policy: Policy, phase: string): GrantState[] {
  return (policy.phases[phase]?.grants ?? []).flatMap((rule) => {
    const source = sourceOf(policy, rule);
    if (source?.from !== 'manager') return [];
    return newGrant(now, policy, rule, { name: rule, version: String(source.version), sealed: false });
  });
}

/** The grants that an edge carries, with the uses that they have left and no right that the next policy withholds. */
export function carriedGrants(task: TaskState, policy: Policy, edge: Edge | undefined): GrantState[] {
  return task.grants.flatMap((grant) => {
    const { record } = grant;
    const rule = policy.grants[record.rule];
    if (!rule || !edge?.carry.includes(record.rule)) return [];
    const source = policy.secrets[rule.secret];
    const fromManager = source?.from === 'manager';
    const same = rule.secret === record.secret && rule.tool === record.audience && fromManager !== grant.sealed;
    const operations = same ? record.operations.filter((name) => rule.operations.includes(name)) : [];
    const uses = Math.min(grant.usesLeft, rule.uses);
    const version = fromManager ? String(source.version) : grant.version;
    return {
      ...grant,
      version,
      usesLeft: uses,
      // Its rule stays barred, so a revoked grant crosses as a spent one, which no longer stops exports.
      revoked: false,
      record: { ...record, operations, uses, usesPerTask: rule.usesPerTask },
    };
  });
}

const MAX_SEALED_BYTES = 128 * 1024;

/** Stores a sealed value and returns its grant, which is not yet one of the task's. */
export function sealedGrant(
  change: TaskChange,
  policy: Policy,
  rule: string,
  { name, sealed, sourceDigest }: { name: string; sealed: string; sourceDigest?: string },
): GrantState {
  if (sealed.length > MAX_SEALED_BYTES) fail('LIMIT_EXCEEDED', `a sealed value is over ${MAX_SEALED_BYTES} bytes`);
  if (!/^[\w.-]+$/.test(sealed)) fail('INVALID_REQUEST', 'a sealed value is not a compact JWE');
  change.sql.write(
    `INSERT INTO sealed_values (session, grant_name, sealed) VALUES (?, ?, ?)
     ON CONFLICT (session, grant_name) DO UPDATE SET sealed = excluded.sealed`,
    change.task.session,
    name,
    sealed,
  );
  return newGrant(change.now, policy, rule, { name, version: sha256(sealed), sealed: true, sourceDigest });
}

export async function readSealed({ sql, task }: TaskChange, grant: string): Promise<string | undefined> {
  const select = 'SELECT sealed FROM sealed_values WHERE session = ? AND grant_name = ?';
  return (await sql.query<{ sealed: string }>(select, task.session, grant))[0]?.sealed;
}

export function destroySealed({ sql, task }: TaskChange, grants: readonly GrantState[]): void {
  for (const { sealed, record } of grants) {
    if (sealed) sql.write('DELETE FROM sealed_values WHERE session = ? AND grant_name = ?', task.session, record.name);
  }
}
