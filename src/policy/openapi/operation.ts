// One OpenAPI operation as an entry of a policy file: parameters and body members become one set of arguments.
import { z } from 'zod';
import { quote } from '../../core/errors.js';
import type { Injection } from '../policy.js';
import { Refusal, type Place } from './document.js';
import { membersOf, SchemaConverter, type Schema } from './schemas.js';

export interface Endpoint {
  readonly method: string;
  readonly path: string;
  readonly pathItem: Place;
  readonly operation: Place;
}

const parameterShape = z.object({
  name: z.string(),
  in: z.enum(['path', 'query', 'header', 'cookie']),
  required: z.boolean().default(false),
  style: z.string().optional(),
  explode: z.boolean().optional(),
});
type Parameter = z.output<typeof parameterShape> & { readonly place: Place };

/** OpenAPI says that parameters of these names are ignored. */
const IGNORED_HEADERS = ['accept', 'content-type', 'authorization'];
const BODY_TYPES = { json: /^application\/(?:[\w.-]+\+)?json\b/i, form: /^application\/x-www-form-urlencoded\b/i };

/** The operation's own replace those of its path. One that a secret fills is not the model's to give. */
function parametersOf({ pathItem, operation }: Endpoint, inject: readonly Injection[]): Parameter[] {
  const slot = (where: string, name: string) => `${where} ${where === 'header' ? name.toLowerCase() : name}`;
  const parameters = new Map<string, Parameter>();
  for (const item of [...pathItem.at('parameters').items, ...operation.at('parameters').items]) {
    const parameter = { ...item.resolved().read(parameterShape), place: item.resolved() };
    parameters.set(slot(parameter.in, parameter.name), parameter);
  }
  for (const name of IGNORED_HEADERS) parameters.delete(slot('header', name));
  for (const injection of inject) if ('name' in injection) parameters.delete(slot(injection.as, injection.name));
  return [...parameters.values()];
}

/** The gateway repeats a list's name in a query, writes an object's members as `name[member]`, and knows no other style. */
function schemaOf({ place, ...parameter }: Parameter, converter: SchemaConverter): Schema {
  if (parameter.in === 'cookie') place.refuse('is a cookie');
  if (!place.at('schema').exists) place.refuse('has no schema');
  const schema = converter.convert(place.at('schema'));
  const types = [schema['type']].flat();
  const style = parameter.style ?? (parameter.in === 'query' ? 'form' : 'simple');
  const sendable = types.includes('object')
    ? style === 'deepObject'
    : types.includes('array')
      ? style === 'form' && parameter.explode !== false
      : style === 'form' || style === 'simple';
  if (!sendable) place.refuse('has a style that the gateway cannot send');
  return { ...schema, description: place.at('description').text ?? schema['description'] };
}

function bodyOf(requestBody: Place, converter: SchemaConverter) {
  const content = requestBody.resolved().at('content');
  for (const [kind, pattern] of Object.entries(BODY_TYPES)) {
    const mediaType = content.keys.find((key) => pattern.test(key));
    if (!mediaType) continue;
    const place = content.at(mediaType).at('schema');
    const members = membersOf(place, converter.convert(place));
    if (members.properties.size === 0) place.refuse('declares no members', 'write this operation by hand');
    // A vendor's JSON type has to be named, since the gateway would say application/json.
    return { ...members, kind, place, vendorType: mediaType.includes('+') ? mediaType : undefined };
  }
  return content.refuse('has neither a JSON nor a URL-encoded form body');
}

/** An optional parameter that cannot be expressed is left out, and `leftOut` is told why. */
export function convertOperation(
  endpoint: Endpoint,
  inject: readonly Injection[],
  leftOut: (note: string) => void,
): object {
  const { method, path, operation } = endpoint;
  const converter = new SchemaConverter();
  const properties = new Map<string, Schema>();
  const required = new Set<string>();
  const query: string[] = [];
  const headers = new Map<string, string>();
  const declare = (place: Place, name: string, schema: Schema) => {
    if (properties.has(name))
      place.refuse(`${quote(name)} names two different arguments`, 'write this operation by hand');
    properties.set(name, schema);
  };

  for (const parameter of parametersOf(endpoint, inject)) {
    const { name, place } = parameter;
    const needed = parameter.required || parameter.in === 'path';
    let schema: Schema;
    try {
      schema = schemaOf(parameter, converter);
    } catch (error) {
      if (needed || !(error instanceof Refusal)) throw error;
      leftOut(`the optional parameter ${quote(name)} of ${method} ${path}: it ${error.message}`);
      continue;
    }
    declare(place, name, schema);
    if (needed) required.add(name);
    if (parameter.in === 'query') query.push(name);
    if (parameter.in === 'header') headers.set(name, `{${name}}`);
  }

  const body = operation.at('requestBody').exists ? bodyOf(operation.at('requestBody'), converter) : undefined;
  if (body) {
    for (const [name, schema] of body.properties) declare(body.place, name, schema);
    for (const name of body.required) required.add(name);
    if (body.vendorType) headers.set('Content-Type', body.vendorType);
  }
  return {
    description: operation.at('summary').text ?? operation.at('description').text ?? `${method} ${path}`,
    method,
    path,
    query: query.length > 0 ? query : undefined,
    headers: headers.size > 0 ? headers : undefined,
    body: body?.kind ?? 'none',
    arguments: { properties, required: required.size > 0 ? [...required] : undefined },
    inject,
    safeToRepeat: method === 'GET' || method === 'HEAD',
  };
}
