import { rulesFor, type Rules } from '../../context/rules.js';
import type { Header } from '../../context/stored.js';
import { project, type Projection } from '../../context/transition/projection.js';
import { fail } from '../../core/errors.js';
import type { TransitionEffect } from '../../gen/phaselock/v1/common.js';
import { requireEdge } from '../../policy/policy.js';
import type { Standing } from '../authority.js';
import { load } from '../loading.js';
import type { Work } from '../parts.js';

/** A transition worked out in full, before any token is consumed. */
export interface Plan {
  readonly to: string;
  /** The destination's. */
  readonly rules: Rules;
  /** What it was worked out on. A reset reads nothing. */
  readonly source?: { readonly header: Header; readonly digest: string; readonly projection: Projection };
}

export async function planReset(work: Work, standing: Standing, to: string, policyDigest: string): Promise<Plan> {
  return { to, rules: await rulesFor(await work.policy(standing, policyDigest), to) };
}

/** It needs only the policy that the task moves to, so a task can leave one that has lapsed. */
export async function planEdge(
  work: Work,
  standing: Standing,
  to: string,
  policyDigest: string,
  summary: string,
): Promise<Plan> {
  const policy = await work.policy(standing, policyDigest);
  const edge = requireEdge(policy, standing.task.phase, to);
  const rules = await rulesFor(policy, to);
  if (standing.now >= standing.task.contextExpiresAt) {
    fail('CONTEXT_EXPIRED', 'the context has outlived its lifetime; the orchestrator can reset it');
  }
  const { context, header, digest } = await load(work, standing);
  const origin = { now: standing.now, agent: work.authority.agent };
  return {
    to,
    rules,
    source: { header, digest, projection: await project({ context, header, edge, rules, summary, origin }) },
  };
}

export function effectOf({ rules: { policy, phase }, source }: Plan): TransitionEffect {
  const { fates = [], demotions = [] } = source?.projection ?? {};
  const count = (...wanted: string[]) => fates.filter(({ fate }) => wanted.includes(fate)).length;
  const rulings = fates.flatMap((item) => [item, ...(item.fields ?? [])]);
  const fromManager = (rule: string) => policy.secrets[policy.grants[rule]?.secret ?? '']?.from === 'manager';
  const carried = source?.projection.entries.flatMap(({ item }) => item.handle?.grant ?? []) ?? [];
  return {
    kept: count('keep'),
    removed: count('remove', 'demote'),
    tombstoned: count('tombstone'),
    removedLabels: [...new Set(rulings.flatMap(({ fate, label }) => (fate !== 'keep' && label) || []))],
    grants: [...new Set([...phase.grants.filter(fromManager), ...demotions.map(({ grant }) => grant), ...carried])],
  };
}
