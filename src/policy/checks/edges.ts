import { quote } from '../../core/errors.js';
import type { Path } from '../../core/problems.js';
import { CREDENTIAL_LABEL, isSourceKind, LANE_OF, SOURCE_KINDS } from '../../core/source-kinds.js';
import { LISTED_FATES } from '../file/lower.js';
import type { EdgeEntry } from '../file/schema.js';
import type { Fate } from '../policy.js';
import type { Review } from './review.js';

const FATELESS: Partial<Record<string, string>> = {
  secret_handles: 'list the grant under carry',
  system_only: 'take it out: instructions come from the policy in each phase',
};

export function checkEdges(review: Review): void {
  const { phases, grants } = review.policy;
  const seen = new Set<string>();
  review.file.edges.forEach((edge, index) => {
    const path = ['edges', index];
    const route = `${edge.from} to ${edge.to}`;
    if (seen.has(route)) review.report(path, `is a second edge from ${route}`, 'keep one of them');
    seen.add(route);
    for (const end of ['from', 'to'] as const) review.find([...path, end], edge[end], 'phase', phases);

    checkFates(review, path, edge);
    if (edge.summary) checkArrival(review, [...path, 'summary'], edge, edge.summary);
    for (const [label, grant] of Object.entries(edge.demote)) {
      const at = [...path, 'demote', label];
      if (review.grantFrom(at, grant, 'demotion')) checkListed(review, at, edge.to, grant);
    }
    edge.carry.forEach((grant, position) => {
      const at = [...path, 'carry', position];
      if (review.find(at, grant, 'grant', grants))
        for (const end of [edge.from, edge.to]) checkListed(review, at, end, grant);
    });
  });
}

function checkListed(review: Review, path: Path, phase: string, grant: string): void {
  if (review.policy.phases[phase]?.grants.includes(grant) !== false) return;
  review.report(path, `the phase ${quote(phase)} does not list ${quote(grant)}`, `add it to phases.${phase}.grants`);
}

function checkArrival(review: Review, path: Path, { to }: EdgeEntry, kind: keyof typeof LANE_OF): void {
  if (review.policy.phases[to]?.sourceKinds.includes(kind) !== false) return;
  review.report(path, `${kind} may not exist in ${quote(to)}`, `add it to phases.${to}.sourceKinds`);
}

function checkFates(review: Review, path: Path, edge: EdgeEntry): void {
  const { labels } = review.policy;
  const given = new Map<string, Fate>();
  const check = (at: Path, label: string, fate: Fate) => {
    if (given.has(label)) review.report(at, `${quote(label)} is also under ${given.get(label)}`, 'give it one fate');
    given.set(label, fate);
    if (isSourceKind(label)) {
      const instead = FATELESS[LANE_OF[label]];
      if (instead) review.report(at, `${label} cannot be given a fate`, instead);
      else if (fate === 'demote')
        review.report(at, 'a source kind cannot be demoted', 'label the values, and demote the label');
      else if (fate !== 'remove') checkArrival(review, at, edge, label);
    } else if (!labels[label] && label !== CREDENTIAL_LABEL) {
      review.unknown(at, label, 'label or source kind', () => [
        ...Object.keys(labels),
        CREDENTIAL_LABEL,
        ...SOURCE_KINDS,
      ]);
    } else if (fate === 'demote' && !labels[label]?.demoteFrom.length) {
      review.report(at, `no source is trusted for ${quote(label)}`, `name the sources in labels.${label}.demoteFrom`);
    }
  };
  for (const fate of LISTED_FATES) edge[fate].forEach((label, index) => check([...path, fate, index], label, fate));
  for (const label of Object.keys(edge.demote)) check([...path, 'demote', label], label, 'demote');
}
