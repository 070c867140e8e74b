import type { Context } from '../../context/context.js';
import { rulesFor, type Rules } from '../../context/rules.js';
import type { Header } from '../../context/stored.js';
import { project, type Projection } from '../../context/transition/projection.js';
import { expiryOf } from '../../context/window.js';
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
  /** The summary, if the edge needs an approval to cover it. */
  readonly summaryToApprove?: string;
  /** What it was worked out on. A reset reads nothing. */
  readonly source?: { readonly header: Header; readonly digest: string; readonly projection: Projection };
}

/** Stands for a summary that is the text of the model's last turn. */
export const LAST_TURN = Symbol('last turn');
export type Summary = string | typeof LAST_TURN;

function lastTurnText(context: Context, rules: Rules, now: number): string {
  const last = [...context.exchanges()].findLast(([{ item }]) => item.kind === 'assistant_turn');
  if (!last || last[0].item.calls || now >= expiryOf(last, rules)) {
    fail('INVALID_REQUEST', "the model's last turn cannot be the summary: it is missing, has expired or calls a tool");
  }
  return last[0].item.text;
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
  given: Summary,
): Promise<Plan> {
  const policy = await work.policy(standing, policyDigest);
  const edge = requireEdge(policy, standing.task.phase, to);
  const rules = await rulesFor(policy, to);
  if (standing.now >= standing.task.contextExpiresAt) {
    fail('CONTEXT_EXPIRED', 'the context has outlived its lifetime; the orchestrator can reset it');
  }
  const { context, header, digest } = await load(work, standing);
  const summary = given === LAST_TURN ? lastTurnText(context, rules, standing.now) : given;
  const origin = { now: standing.now, agent: work.authority.agent };
  return {
    to,
    rules,
    summaryToApprove: edge.takenBy === 'agent' ? undefined : summary,
    source: { header, digest, projection: await project({ context, header, edge, rules, summary, origin }) },
  };
}

export function effectOf({ source }: Plan): TransitionEffect {
  const { fates = [], demotions = [] } = source?.projection ?? {};
  const count = (...wanted: string[]) => fates.filter(({ fate }) => wanted.includes(fate)).length;
  const rulings = fates.flatMap((item) => [item, ...(item.fields ?? [])]);
  return {
    kept: count('keep'),
    removed: count('remove', 'demote'),
    tombstoned: count('tombstone'),
    removedLabels: [...new Set(rulings.flatMap(({ fate, label }) => (fate !== 'keep' && label) || []))],
    grants: demotions.map(({ grant }) => grant),
  };
}
