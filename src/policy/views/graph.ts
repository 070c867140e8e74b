// Names are letters, digits, _ and -, so no notation here needs escapes.
import type { Edge, Fate, Policy } from '../policy.js';

export type GraphFormat = 'text' | 'mermaid' | 'dot';

/** The phases that edges lead to from the first, nearest first. Only a reset enters the others. */
export function reachablePhases({ initialPhase, edges }: Policy): Set<string> {
  const reached = new Set([initialPhase]);
  for (const phase of reached) for (const edge of edges) if (edge.from === phase) reached.add(edge.to);
  return reached;
}

export const phasesInOrder = (policy: Policy): string[] => [
  ...new Set([...reachablePhases(policy), ...Object.keys(policy.phases)]),
];

/** Who takes the edge and what crosses it, one clause each. */
function describeEdge(edge: Edge): string[] {
  const fated = (fate: Fate) => Object.keys(edge.fates).filter((label) => edge.fates[label] === fate);
  const clause = (verb: string, names: readonly string[]) => (names.length > 0 ? [`${verb} ${names.join(', ')}`] : []);
  return [
    `taken by the ${edge.takenBy}`,
    ...clause('keeps', fated('keep')),
    ...clause(
      'demotes',
      Object.entries(edge.demoteTo).map(([label, grant]) => `${label} to ${grant}`),
    ),
    ...clause('tombstones', fated('tombstone')),
    ...clause('carries', edge.carry),
    ...clause('allows a', edge.summary ? [edge.summary] : []),
  ];
}

export const describeExits = (policy: Policy, phase: string): string[] =>
  policy.edges
    .filter((edge) => edge.from === phase)
    .map((edge) => `${edge.to}: ${describeEdge(edge).join('; ')}; removes the rest`);

export function drawGraph(policy: Policy, format: GraphFormat): string[] {
  const { edges, initialPhase } = policy;
  const phases = phasesInOrder(policy);
  if (format === 'dot') {
    return [
      'digraph policy {',
      ...phases.map((phase) => `  "${phase}" [shape=box${phase === initialPhase ? ', peripheries=2' : ''}];`),
      ...edges.map((edge) => `  "${edge.from}" -> "${edge.to}" [label="${describeEdge(edge).join('\\n')}"];`),
      '}',
    ];
  }
  if (format === 'mermaid') {
    // Numbered, since a phase may be named like a keyword, such as `end`.
    const id = (phase: string) => `p${phases.indexOf(phase)}`;
    return [
      'flowchart TD',
      ...phases.map((phase) => `  ${id(phase)}${phase === initialPhase ? `(["${phase}"])` : `["${phase}"]`}`),
      ...edges.map((edge) => `  ${id(edge.from)} -->|"${describeEdge(edge).join('<br>')}"| ${id(edge.to)}`),
    ];
  }
  return phases.flatMap((phase) => [
    phase === initialPhase ? `${phase} (start)` : phase,
    ...describeExits(policy, phase).map((exit) => `  -> ${exit}`),
  ]);
}
