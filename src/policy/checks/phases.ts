// Grants, and the phases that list them.
import { quote } from '../../core/errors.js';
import type { SourceKind } from '../../core/source-kinds.js';
import { secretsOf, type Phase } from '../policy.js';
import { offeredOperations } from '../offers.js';
import type { Review } from './review.js';

export function checkGrants(review: Review): void {
  const { policy, file } = review;
  for (const [name, rule] of Object.entries(policy.grants)) {
    const secret = review.find(['grants', name, 'secret'], rule.secret, 'secret', policy.secrets);
    if (file.grants[name]?.tool) review.find(['grants', name, 'tool'], rule.tool, 'tool', policy.tools);
    rule.operations.forEach((operationName, index) => {
      const path = ['grants', name, 'operations', index];
      const operation = review.find(path, operationName, 'operation', policy.operations);
      if (!operation) return;
      if (policy.tools[rule.tool] && operation.tool !== rule.tool) {
        review.report(
          path,
          `belongs to ${quote(operation.tool)}, not ${quote(rule.tool)}`,
          'write one grant for each tool',
        );
      } else if (secret && !secretsOf(operation).includes(rule.secret)) {
        review.report(path, `does not inject ${quote(rule.secret)}`, 'add an injection, or take it out of the grant');
      }
    });
  }
}

export function checkPhases(review: Review): void {
  const { policy } = review;
  review.find(['initialPhase'], policy.initialPhase, 'phase', policy.phases);
  for (const [name, phase] of Object.entries(policy.phases)) {
    const path = ['phases', name];
    const rules = phase.grants.map((grant, index) =>
      review.find([...path, 'grants', index], grant, 'grant', policy.grants),
    );
    phase.localTools.forEach((tool, index) =>
      review.find([...path, 'localTools', index], tool, 'local tool', policy.localTools),
    );
    if (phase.grants.length > policy.limits.maxGrants) {
      review.report([...path, 'grants'], `has ${phase.grants.length} grants, more than limits.maxGrants`);
    }
    checkResultKinds(review, name, phase);
    if (!rules.includes(undefined)) checkSupply(review, name, phase);
  }
}

function checkResultKinds(review: Review, name: string, phase: Phase): void {
  const { policy } = review;
  const results = [
    ...offeredOperations(policy, phase).map(({ operation }) => operation.result),
    ...phase.localTools.flatMap((tool) => policy.localTools[tool] ?? []),
  ];
  const needed = results.flatMap(({ visibility }): SourceKind[] => [
    'assistant_turn',
    visibility === 'held' ? 'tool_result_temp' : 'tool_result',
  ]);
  for (const kind of new Set(needed)) {
    if (phase.sourceKinds.includes(kind)) continue;
    review.report(['phases', name, 'sourceKinds'], `lacks ${kind}, which the phase's tools need`, `add ${kind}`);
  }
}

/** Each operation on offer can get all its secrets, and has somewhere to put what it captures. */
function checkSupply(review: Review, name: string, phase: Phase): void {
  const { policy } = review;
  const path = ['phases', name, 'grants'];
  const incoming = policy.edges.filter((edge) => edge.to === name);
  const filled = new Set(incoming.flatMap((edge) => [...Object.values(edge.demoteTo), ...edge.carry]));
  const listed = new Set(phase.grants);
  for (const { name: operationName, operation, grants } of offeredOperations(policy, phase)) {
    for (const secret of secretsOf(operation)) {
      if (!policy.secrets[secret] || grants.some((grant) => policy.grants[grant]?.secret === secret)) continue;
      review.report(path, `${quote(operationName)} also needs ${quote(secret)}`, 'list a grant of that secret for it');
    }
    for (const grant of Object.values(operation.result.capture)) {
      filled.add(grant);
      if (!policy.grants[grant] || listed.has(grant)) continue;
      review.report(path, `${quote(operationName)} captures into ${quote(grant)}, which is not listed`, 'add it');
    }
  }
  phase.grants.forEach((grant, index) => {
    const from = policy.secrets[policy.grants[grant]?.secret ?? '']?.from;
    if ((from !== 'demotion' && from !== 'capture') || filled.has(grant)) return;
    const remedy = from === 'demotion' ? 'demote a label to it' : 'offer an operation that captures into it';
    review.report(
      [...path, index],
      `${quote(grant)} can never get a value in this phase`,
      `${remedy}, or carry it on an edge`,
    );
  });
}
