// Operations as tools for a model, and the way back from a model's call to grants and arguments.
import { fail, quote } from '../core/errors.js';
import { locate, omit } from '../core/json-text.js';
import { addTo } from '../core/lists.js';
import type { Grant } from '../gen/phaselock/v1/common.js';
import type { ExportResponse, OperationDefinition, ToolCall } from '../gen/phaselock/v1/sidecar.js';

export interface ObjectSchema {
  readonly type: 'object';
  readonly properties?: Readonly<Record<string, unknown>>;
  readonly required?: string[];
  readonly [keyword: string]: unknown;
}

export interface ToolDefinition {
  readonly name: string;
  readonly description: string;
  readonly parameters: ObjectSchema;
}

/** A tool that runs in the agent. It is offered and run only in the phases whose policy lists it. */
export interface LocalTool {
  readonly description: string;
  readonly parameters?: ObjectSchema;
  /** Whether it may run again for a call that a dead agent left unanswered. */
  readonly safeToRepeat?: boolean;
  /**
   * The arguments are the model's, unchecked. A result other than a string is sent as JSON. If it throws, the model
   * reads the error's message.
   */
  run(args: Record<string, unknown>, context: { readonly callId: string; readonly signal?: AbortSignal }): unknown;
}

export type LocalTools = ReadonlyMap<string, LocalTool>;

type Offer = Pick<ExportResponse, 'grants' | 'operations' | 'localTools'>;

/** The argument by which the model picks one of a secret's grants. */
const selectorOf = (secret: string): string => `phaselock_${secret}`;

/** Spent grants count too: a choice stays a choice when one of two payees has been paid. */
function grantsBySecret(grants: readonly Grant[]): Map<string, Grant[]> {
  const bySecret = new Map<string, Grant[]>();
  for (const grant of grants) addTo(bySecret, grant.secret, grant);
  return bySecret;
}

const usable = (grants: readonly Grant[]): string[] =>
  grants.filter(({ state }) => state === 'ACTIVE').map(({ name }) => name);

function define(
  covering: readonly Grant[],
  { name, description, argumentsSchemaJson }: OperationDefinition,
): ToolDefinition {
  let parameters: ObjectSchema = { properties: {}, ...(JSON.parse(argumentsSchemaJson) as object), type: 'object' };
  for (const [secret, grants] of grantsBySecret(covering)) {
    if (grants.length < 2) continue;
    const selector = {
      type: 'string',
      enum: usable(grants),
      description: `Which ${secret} to use, by its grant's name.`,
    };
    parameters = {
      ...parameters,
      properties: { ...parameters.properties, [selectorOf(secret)]: selector },
      required: [...(parameters.required ?? []), selectorOf(secret)],
    };
  }
  return { name, description, parameters };
}

export function toolsOf(offer: Offer, localTools: LocalTools): ToolDefinition[] {
  const covering = new Map<string, Grant[]>();
  for (const grant of offer.grants) for (const name of grant.operations) addTo(covering, name, grant);
  const tools = offer.operations.map((operation) => define(covering.get(operation.name) ?? [], operation));
  for (const name of offer.localTools) {
    const tool = localTools.get(name);
    if (tool)
      tools.push({
        name,
        description: tool.description,
        parameters: tool.parameters ?? { type: 'object', properties: {} },
      });
  }
  return tools;
}

/** One grant for each of the operation's secrets, and the arguments without their selectors but otherwise as sent. */
export function resolveCall(offer: Offer, call: ToolCall): { grants: string[]; argumentsJson: string } {
  const pointers: string[] = [];
  const covering = offer.grants.filter(({ operations }) => operations.includes(call.name));
  const grants = [...grantsBySecret(covering)].flatMap(([secret, candidates]) => {
    const names = candidates.map(({ name }) => name);
    if (names.length < 2) return names;
    const pointer = `/${selectorOf(secret)}`;
    pointers.push(pointer);
    const [chosen, twice] = locate(call.argumentsJson, [pointer]) ?? [];
    if (chosen && !twice && names.includes(chosen.value)) return chosen.value;
    const choices = usable(candidates).map(quote).join(', ');
    return fail(
      'ARGUMENTS_INVALID',
      `the arguments must be a JSON object whose ${selectorOf(secret)} is one of ${choices}`,
    );
  });
  const stripped = pointers.length > 0 ? omit(call.argumentsJson, pointers) : undefined;
  return { grants, argumentsJson: stripped ?? call.argumentsJson };
}
