import { fail, quote } from '../core/errors.js';
import type { SourceKind } from '../core/source-kinds.js';
import type { VerifiedPolicy } from '../policy/bundle.js';
import { instructionsOf, type Phase, type Policy } from '../policy/policy.js';
import { loadTokenizer, type Tokenizer } from '../policy/tokenizer.js';
import { loadDetectors, type Detectors } from '../redaction/detectors.js';
import type { Size } from './context.js';

/** A verified policy, made ready for the contexts of one phase. */
export interface Rules {
  readonly policy: VerifiedPolicy;
  readonly phaseName: string;
  readonly phase: Phase;
  readonly tokenizer: Tokenizer;
  readonly detectors: Detectors;
  readonly instructions: string;
  readonly instructionTokens: number;
  /** What the items may take up: the tokens are those that the instructions leave. */
  readonly room: Readonly<Size>;
}

const prepared = new WeakMap<VerifiedPolicy, { detectors: Promise<Detectors>; phases: Map<string, Promise<Rules>> }>();

export function rulesFor(policy: VerifiedPolicy, phaseName: string): Promise<Rules> {
  const phase = policy.phases[phaseName] ?? fail('EDGE_NOT_ALLOWED', `the policy has no phase ${quote(phaseName)}`);
  const known = prepared.get(policy) ?? { detectors: loadDetectors(policy), phases: new Map<string, Promise<Rules>>() };
  prepared.set(policy, known);
  const rules = known.phases.get(phaseName) ?? prepare(policy, phaseName, phase, known.detectors);
  known.phases.set(phaseName, rules);
  return rules;
}

async function prepare(
  policy: VerifiedPolicy,
  phaseName: string,
  phase: Phase,
  loading: Promise<Detectors>,
): Promise<Rules> {
  const [tokenizer, detectors] = await Promise.all([loadTokenizer(policy.context), loading]);
  const instructions = instructionsOf(policy, phase);
  const instructionTokens = await tokenizer.count(instructions);
  const { maxMessages, maxTokens, maxItems, maxBytes } = policy.context;
  const room = { messages: maxMessages, tokens: maxTokens - instructionTokens, items: maxItems, bytes: maxBytes };
  return { policy, phaseName, phase, tokenizer, detectors, instructions, instructionTokens, room };
}

export function assertKindAllowed({ phase, phaseName }: Rules, kind: SourceKind): void {
  if (kind !== 'secret_broker_handle' && !phase.sourceKinds.includes(kind)) {
    fail('SOURCE_NOT_ALLOWED', `phase ${quote(phaseName)} does not allow items of kind ${kind}`);
  }
}

/** Whether a value with this label may become a grant on this source's word. */
export const isDemotable = (policy: Policy, label: string, source: string): boolean =>
  policy.labels[label]?.demoteFrom.includes(source) ?? false;
