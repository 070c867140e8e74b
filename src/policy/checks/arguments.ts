import type { Ajv2020 } from 'ajv/dist/2020.js';
import { messageOf } from '../../core/errors.js';
import { pointerSegments } from '../../core/json-text.js';
import { suggestName, type Path } from '../../core/problems.js';
import { isMapping } from '../../core/yaml-data.js';
import { FORMATS } from '../json-schema.js';
import type { Operation } from '../policy.js';
import type { Review } from './review.js';

/** The members that an object's schema declares. */
export const propertiesOf = (schema: unknown): Record<string, unknown> =>
  isMapping(schema) && isMapping(schema['properties']) ? schema['properties'] : {};

/** Returns whether the schema compiles. */
export function checkArguments(review: Review, path: Path, schema: Operation['arguments'], ajv: Ajv2020): boolean {
  const refuse = (at: Path, message: string, suggestion?: string) => {
    review.report([...path, ...at], message, suggestion);
    return false;
  };
  if (schema['type'] !== 'object') return refuse(['type'], 'must be object', 'declare each argument under properties');
  // An asynchronous validator returns a promise, which would read as "valid".
  if ('$async' in schema) return refuse(['$async'], 'is not supported');
  try {
    if (ajv.validateSchema(schema) !== true) {
      const [error] = ajv.errors ?? [];
      const allowed = error?.params['allowedValues'] as string[] | undefined;
      return refuse(
        pointerSegments(error?.instancePath ?? ''),
        error?.message ?? 'is invalid',
        allowed && suggestName('', allowed),
      );
    }
    ajv.compile(schema);
  } catch (error) {
    const message = messageOf(error).replace('strict mode: ', '').replace(' ignored in schema', '');
    const [, what, name = ''] = /^unknown (keyword|format):? "(.*?)"/.exec(message) ?? [];
    const known = what === 'format' ? FORMATS : Object.keys(ajv.RULES.keywords);
    return refuse([], message, what ? suggestName(name, known) : 'schemas are JSON Schema 2020-12, with RE2 patterns');
  }
  if (schema['additionalProperties'] === false && !schema['patternProperties']) {
    const declared = propertiesOf(schema);
    ((schema['required'] ?? []) as string[]).forEach((name, index) =>
      review.find([...path, 'required', index], name, 'property', declared),
    );
  }
  return true;
}
