import type { Named, Policy, ResultRules } from './policy.js';

/** A copy without a prototype, in which `constructor` is a name like any other. */
export function named<T>(record: Named<T>): Named<T>;
export function named<T, U>(record: Named<T>, convert: (value: T, name: string) => U): Named<U>;
export function named<T>(record: Named<T>, convert = (value: T, _name: string): unknown => value): Named<unknown> {
  const copy = Object.create(null) as Record<string, unknown>;
  for (const [name, value] of Object.entries(record)) copy[name] = convert(value, name);
  return copy;
}

const resultRules = <T extends ResultRules>(rules: T): T => ({ ...rules, fields: named(rules.fields) });

/** A policy fresh from JSON, with its named records made safe to look up. */
export const withNamedRecords = (policy: Policy): Policy => ({
  ...policy,
  labels: named(policy.labels),
  detectors: named(policy.detectors),
  secrets: named(policy.secrets),
  tools: named(policy.tools),
  operations: named(policy.operations, ({ request, result, ...operation }) => ({
    ...operation,
    request: request.protocol === 'http' ? { ...request, headers: named(request.headers) } : request,
    result: { ...resultRules(result), capture: named(result.capture) },
  })),
  localTools: named(policy.localTools, resultRules),
  grants: named(policy.grants),
  phases: named(policy.phases),
  edges: policy.edges.map((edge) => ({ ...edge, fates: named(edge.fates), demoteTo: named(edge.demoteTo) })),
});
