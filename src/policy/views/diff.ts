// Every difference between two compiled policies counts as widening, unless a rule here shows that it cannot be.
import { isDeepStrictEqual } from 'node:util';
import { formatPath } from '../../core/problems.js';
import { formatByteSize, formatDuration } from '../../core/units.js';
import { isMapping } from '../../core/yaml-data.js';
import type { Policy } from '../policy.js';

/** A value that changed or, where one side is undefined, an entry or a member of a list that came or went. */
interface Difference {
  readonly path: readonly string[];
  readonly before: unknown;
  readonly after: unknown;
}

export interface Change extends Difference {
  readonly effect: 'widens' | 'narrows' | 'neutral';
}

type Test = (difference: Difference) => boolean;

const added: Test = ({ before }) => before === undefined;
const removed: Test = ({ after }) => after === undefined;
const lowered: Test = ({ before, after }) => typeof before === 'number' && typeof after === 'number' && after < before;
const raised: Test = ({ path, before, after }) => lowered({ path, before: after, after: before });
const becomes =
  (value: unknown): Test =>
  ({ after }) =>
    after === value;

/** Lists whose order means nothing, and whose members each allow something. */
const ALLOW_LISTS = [
  'tenants',
  'labels.*.demoteFrom',
  'context.attachments.mediaTypes',
  'tools.*.allowAddresses',
  'operations.*.result.headers',
  'grants.*.operations',
  'phases.*.sourceKinds|grants|localTools',
  'edges.*.carry',
];
const OMITTED = 'operations.*.result.omit';

const NARROWING: readonly (readonly [pattern: string, test: Test])[] = [
  ...ALLOW_LISTS.map((pattern) => [pattern, removed] as const),
  [OMITTED, added],
  ['minimumVersion', raised],
  ['detectCredentials', becomes(true)],
  ['secrets|tools|operations|localTools|grants|phases|edges.*', removed],
  ['context|limits|laneLifetimes.*', lowered],
  ['tools|grants|phases.*.*', lowered],
  ['context.attachments', removed],
  ['context.refreshOnWrite|pinFirstRequest', becomes(false)],
  ['tools.*.allowPlaintext', becomes(false)],
  ['operations.*.safeToRepeat', becomes(false)],
  ['operations.*.result.visibility', becomes('held')],
  ['localTools.*.visibility', becomes('held')],
  ['edges.*.takenBy', becomes('orchestrator')],
  ['edges.*.summary', removed],
  ['edges.*.fates|demoteTo.*', removed],
  ['edges.*.fates.*', ({ before, after }) => before !== undefined && after === 'tombstone'],
];

function matches(pattern: string, path: readonly string[]): boolean {
  const steps = pattern.split('.');
  return (
    steps.length === path.length &&
    steps.every((step, index) => step === '*' || step.split('|').includes(path[index] ?? ''))
  );
}

function* differences(path: readonly string[], before: unknown, after: unknown): Generator<Difference> {
  if (isMapping(before) && isMapping(after)) {
    const [left, right] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
    for (const key of new Set([...left.keys(), ...right.keys()]))
      yield* differences([...path, key], left.get(key), right.get(key));
  } else if (
    Array.isArray(before) &&
    Array.isArray(after) &&
    [...ALLOW_LISTS, OMITTED].some((list) => matches(list, path))
  ) {
    const [left, right] = [new Set<unknown>(before), new Set<unknown>(after)];
    for (const member of left) if (!right.has(member)) yield { path, before: member, after: undefined };
    for (const member of right) if (!left.has(member)) yield { path, before: undefined, after: member };
  } else if (!isDeepStrictEqual(before, after)) yield { path, before, after };
}

/** Edges by their ends rather than their position, and without `remove`, which is the same as no fate. */
const comparable = (policy: Policy) => ({
  ...policy,
  edges: Object.fromEntries(
    policy.edges.map(({ from, to, fates, ...edge }) => [
      `${from} -> ${to}`,
      { ...edge, fates: Object.fromEntries(Object.entries(fates).filter(([, fate]) => fate !== 'remove')) },
    ]),
  ),
});

function effectOf(difference: Difference): Change['effect'] {
  const { path } = difference;
  if (matches('labels.*.description', path) || (matches('version', path) && raised(difference))) return 'neutral';
  return NARROWING.some(([pattern, test]) => matches(pattern, path) && test(difference)) ? 'narrows' : 'widens';
}

export const diffPolicies = (before: Policy, after: Policy): Change[] =>
  Array.from(differences([], comparable(before), comparable(after)), (each) => ({ ...each, effect: effectOf(each) }));

function describeChange({ path, before, after }: Change): string {
  const place = formatPath(path);
  const show = (value: unknown) => {
    if (typeof value !== 'number' || path[2] === 'arguments') return JSON.stringify(value);
    if (/^laneLifetimes|(?:lifetime|timeout|callDrain)$/i.test(place)) return formatDuration(value);
    return place.endsWith('Bytes') ? formatByteSize(value) : String(value);
  };
  if (before === undefined) return `${place}: adds ${show(after)}`;
  if (after === undefined) return isMapping(before) ? `${place}: is gone` : `${place}: drops ${show(before)}`;
  return `${place}: ${show(before)} becomes ${show(after)}`;
}

const HEADINGS = { widens: 'Widens, or may:', narrows: 'Narrows:', neutral: 'Neither:' };

export function describeChanges(changes: readonly Change[]): string[] {
  if (changes.length === 0) return ['The two policies have the same rules.'];
  const lines = Object.entries(HEADINGS).flatMap(([effect, heading]) => {
    const ofEffect = changes.filter((change) => change.effect === effect);
    return ofEffect.length > 0 ? [heading, ...ofEffect.map((change) => `  ${describeChange(change)}`)] : [];
  });
  const versioned = changes.some((change) => matches('version', change.path) && raised(change));
  return versioned ? lines : [...lines, 'The version has not gone up: raise it before you publish the change.'];
}
