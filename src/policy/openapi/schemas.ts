// OpenAPI's schema objects, of either version, as plain JSON Schema 2020-12 without references.
import { z } from 'zod';
import { isMapping } from '../../core/yaml-data.js';
import { FORMATS } from '../json-schema.js';
import type { Place } from './document.js';

export type Schema = Record<string, unknown>;

const MAX_SCHEMAS = 2000;
const MAX_NESTING = 24;

const ONE_SCHEMA = new Set([
  'items',
  'contains',
  'not',
  'if',
  'then',
  'else',
  'additionalProperties',
  'propertyNames',
  'unevaluatedItems',
  'unevaluatedProperties',
]);
const SCHEMA_LISTS = new Set(['allOf', 'anyOf', 'oneOf', 'prefixItems']);
const SCHEMA_MAPS = new Set(['properties', 'patternProperties', 'dependentSchemas']);
/** They constrain nothing. */
const DROPPED =
  /^(?:x-.*|title|examples?|xml|externalDocs|discriminator|deprecated|readOnly|writeOnly|nullable|content(?:Encoding|MediaType|Schema)|\$(?:ref|schema|id|defs|comment|anchor))$/;

const markedReadOnly = (place: Place) => [place, place.resolved()].some((each) => each.at('readOnly').value === true);

/** Converts the schemas of one operation, whose total size it bounds. */
export class SchemaConverter {
  #count = 0;

  convert(place: Place, within: readonly unknown[] = []): Schema {
    if (typeof place.value === 'boolean') return place.value ? {} : { not: {} };
    if (!isMapping(place.value)) return place.refuse('is not a schema');
    if (within.includes(place.value))
      place.refuse('contains itself', 'write this operation by hand, with a bounded schema');
    if (++this.#count > MAX_SCHEMAS || within.length > MAX_NESTING) {
      place.refuse(
        "makes the operation's schema too large",
        'write this operation by hand, with the arguments that it needs',
      );
    }
    const inner = (child: Place) => this.convert(child, [...within, place.value]);

    const schema: Schema = {};
    for (const key of place.keys.filter((each) => !DROPPED.test(each))) {
      const child = place.at(key);
      if (ONE_SCHEMA.has(key) && typeof child.value !== 'boolean') schema[key] = inner(child);
      else if (SCHEMA_LISTS.has(key)) schema[key] = child.items.map(inner);
      else if (SCHEMA_MAPS.has(key)) {
        const sent = child.keys.filter((name) => !markedReadOnly(child.at(name)));
        schema[key] = Object.fromEntries(sent.map((name) => [name, inner(child.at(name))]));
      } else schema[key] = child.value;
    }
    modernize(place, schema);

    const referent = place.referent();
    if (!referent) return schema;
    const { description, ...beside } = schema;
    const target = inner(referent);
    return {
      ...(Object.keys(beside).length > 0 ? { allOf: [target, beside] } : target),
      ...(description ? { description } : {}),
    };
  }
}

function modernize(place: Place, schema: Schema): void {
  if (schema['format'] === 'binary') place.refuse('is a file, and arguments are JSON');
  if (!FORMATS.some((format) => format === schema['format'])) delete schema['format'];
  if (place.at('nullable').value === true && typeof schema['type'] === 'string')
    schema['type'] = [schema['type'], 'null'];
  if ('required' in schema) {
    const required = place.at('required').read(z.array(z.string()));
    schema['required'] = required.filter((name) => !markedReadOnly(place.at('properties').at(name)));
  }
  for (const [bound, exclusive] of [
    ['minimum', 'exclusiveMinimum'],
    ['maximum', 'exclusiveMaximum'],
  ] as const) {
    if (schema[exclusive] === true) [schema[exclusive], schema[bound]] = [schema[bound], undefined];
    if (schema[exclusive] === false) delete schema[exclusive];
    // The limits of int64 and the like cannot be written exactly, so they are drawn in.
    for (const key of [bound, exclusive]) {
      const limit = schema[key];
      if (typeof limit !== 'number') continue;
      schema[key] = Math.max(Number.MIN_SAFE_INTEGER, Math.min(Number.MAX_SAFE_INTEGER, limit));
    }
  }
}

const FLATTENS = new Set([
  'type',
  'description',
  'default',
  'properties',
  'required',
  'additionalProperties',
  'unevaluatedProperties',
  'allOf',
]);

/** The members of a body's schema, which become arguments. `allOf` is merged. */
export function membersOf(place: Place, schema: Schema): { properties: Map<string, Schema>; required: string[] } {
  const beyond = Object.keys(schema).find((key) => !FLATTENS.has(key));
  if (![schema['type'] ?? 'object'].flat().includes('object'))
    place.refuse('is not an object, whose members could be arguments');
  if (beyond)
    place.refuse(`has ${beyond} at its top, so it cannot be split into arguments`, 'write this operation by hand');
  const properties = new Map(Object.entries((schema['properties'] ?? {}) as Record<string, Schema>));
  const required = [...((schema['required'] ?? []) as string[])];
  for (const part of ((schema['allOf'] ?? []) as Schema[]).map((each) => membersOf(place, each))) {
    for (const [name, member] of part.properties) {
      properties.set(name, properties.has(name) ? { allOf: [properties.get(name), member] } : member);
    }
    required.push(...part.required);
  }
  return { properties, required };
}
