import type { Operation, Phase, Policy } from './policy.js';

export interface Offer {
  readonly name: string;
  readonly operation: Operation;
  /** The phase's grant rules that name it. */
  readonly grants: string[];
}

/** The operations that a phase's grants name, each once. */
export function offeredOperations(policy: Policy, phase: Phase): Offer[] {
  const offers = new Map<string, Offer>();
  for (const grant of phase.grants) {
    for (const name of policy.grants[grant]?.operations ?? []) {
      const operation = policy.operations[name];
      if (operation && !offers.has(name)) offers.set(name, { name, operation, grants: [] });
      offers.get(name)?.grants.push(grant);
    }
  }
  return [...offers.values()];
}
