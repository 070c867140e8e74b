import { LANE_OF, type Lane } from '../../core/source-kinds.js';
import { formatDuration } from '../../core/units.js';
import { propertiesOf } from '../checks/arguments.js';
import { policyDigest } from '../bundle.js';
import { offeredOperations } from '../offers.js';
import { instructionsOf, type Operation, type Policy, type ResultRules } from '../policy.js';
import { describeExits, phasesInOrder, reachablePhases } from './graph.js';

const ARRIVAL = {
  manager: 'granted on entry',
  demotion: 'granted for each demoted value',
  put: 'granted once the agent puts a value',
  capture: 'granted for each captured value',
};

const counted = (count: number, noun: string) => `${count} ${noun}${count === 1 ? '' : 's'}`;

export function summarize(policy: Policy): string[] {
  const reachable = reachablePhases(policy);
  const phases = phasesInOrder(policy);
  const { edges, tools, operations, localTools, grants, labels, detectors } = policy;
  const parts = {
    edge: edges,
    tool: tools,
    operation: operations,
    'local tool': localTools,
    grant: grants,
    label: labels,
    detector: detectors,
  };
  return [
    `Policy version ${policy.version} is valid.`,
    `digest   ${policyDigest(policy)}`,
    `tenants  ${policy.tenants.join(', ')}`,
    `phases   ${phases.map((phase) => (reachable.has(phase) ? phase : `${phase} (only by reset)`)).join(', ')}`,
    `has      ${Object.entries(parts)
      .map(([noun, part]) => counted(Object.keys(part).length, noun))
      .join(', ')}`,
  ];
}

function describeResult({ visibility, labels, fields }: ResultRules): string[] {
  return [
    visibility === 'held' ? 'the result is held back' : 'the model reads the result',
    ...labels.map((label) => `it is labelled ${label}`),
    ...Object.entries(fields).map(([pointer, label]) => `${pointer} is labelled ${label}`),
  ];
}

function describeOperation(policy: Policy, name: string, operation: Operation): string[] {
  const { request, result } = operation;
  const url = policy.tools[operation.tool]?.url ?? '';
  const target =
    request.protocol === 'http'
      ? `${request.method} ${url.replace(/\/$/, '')}${request.path}`
      : `${request.name} at ${url} (MCP)`;
  const outcome = [
    ...describeResult(result),
    ...result.omit.map((pointer) => `${pointer} is left out`),
    ...Object.entries(result.capture).map(([pointer, grant]) => `${pointer} is sealed under ${grant}`),
  ];
  return [
    `${name}(${Object.keys(propertiesOf(operation.arguments)).join(', ')}): ${target}`,
    `  with ${operation.inject.map(({ secret, as }) => `${secret} as ${as}`).join(', ')}`,
    `  ${outcome.join('; ')}`,
  ];
}

/** What the model can see and call in one phase, and how it leaves. */
export function explainPhase(policy: Policy, name: string): string[] {
  const phase = policy.phases[name];
  if (!phase) return [];
  const kindsIn = (lane: Lane) => phase.sourceKinds.filter((kind) => LANE_OF[kind] === lane).join(', ');
  const sections: Record<string, string[]> = {
    'is told': instructionsOf(policy, phase).split('\n'),
    sees: [kindsIn('user_visible') || 'no messages'],
    'never sees': [kindsIn('tool_working')],
    calls: [
      ...offeredOperations(policy, phase).flatMap((offer) => describeOperation(policy, offer.name, offer.operation)),
      ...phase.localTools.flatMap((tool) => {
        const rules = policy.localTools[tool];
        return rules ? [`${tool}: run by the agent`, `  ${describeResult(rules).join('; ')}`] : [];
      }),
    ],
    holds: phase.grants.flatMap((grant) => {
      const rule = policy.grants[grant];
      const source = rule && policy.secrets[rule.secret];
      if (!source) return [];
      const budget = `${counted(rule.uses, 'use')} within ${formatDuration(rule.lifetime)}, ${rule.usesPerTask} per task`;
      return `${grant}: ${rule.secret} for ${rule.operations.join(', ')}; ${budget}; ${ARRIVAL[source.from]}`;
    }),
    'moves to': describeExits(policy, name),
  };
  return [
    `In ${name}${name === policy.initialPhase ? ' (start)' : ''}, the model`,
    ...Object.entries(sections).flatMap(([heading, lines]) =>
      lines.filter(Boolean).map((line, index) => `  ${(index === 0 ? heading : '').padEnd(12)}${line}`),
    ),
  ];
}
