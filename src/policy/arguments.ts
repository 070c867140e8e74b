import { fail } from '../core/errors.js';
import { checkJson } from '../core/json-text.js';
import type { Operation, Policy } from './policy.js';
import { draftRequest, type RequestDraft } from './request-draft.js';
import { roundedTheOtherWay } from './request-numbers.js';
import { validatorOf } from './request-schema.js';

const MAX_ARGUMENT_DEPTH = 64;

declare const verified: unique symbol;
export type VerifiedArguments = RequestDraft & { readonly [verified]: true };

/**
 * Checks a call's arguments and lays them out as its request, so nothing about them can fail once a handle is spent.
 * Throws ARGUMENTS_INVALID or LIMIT_EXCEEDED, with a message that quotes no value.
 */
export function checkArguments(policy: Policy, operation: Operation, argumentsJson: string): VerifiedArguments {
  const { maxArgumentBytes } = policy.limits;
  if (Buffer.byteLength(argumentsJson) > maxArgumentBytes) {
    fail('LIMIT_EXCEEDED', `the arguments are larger than the limit of ${maxArgumentBytes} bytes`);
  }
  const fault = checkJson(argumentsJson, { maxDepth: MAX_ARGUMENT_DEPTH });
  if (fault)
    fail(
      fault.includes('deeper') ? 'LIMIT_EXCEEDED' : 'ARGUMENTS_INVALID',
      `the text of the arguments is refused: ${fault}`,
    );
  if (!/^\s*\{/.test(argumentsJson)) fail('ARGUMENTS_INVALID', 'the arguments must be a JSON object');

  const validate = validatorOf(policy, operation);
  for (const reading of new Set([argumentsJson, roundedTheOtherWay(argumentsJson)])) validate(JSON.parse(reading));
  return draftRequest(operation, argumentsJson) as VerifiedArguments;
}
