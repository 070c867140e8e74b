import type { Ajv2020 } from 'ajv/dist/2020.js';
import { fail, quote } from '../core/errors.js';
import { createAjv } from './json-schema.js';
import type { Operation, Policy } from './policy.js';
import { foldCase } from './request-encoding.js';

type Validator = (value: unknown) => void;

const EXACT_NAMES = 'phaselockExactNames';
const HOLDS_DATA = new Set(['const', 'enum', 'default', 'examples']);
const HOLDS_SCHEMAS = new Set(['properties', 'patternProperties', 'dependentSchemas', '$defs', 'definitions']);

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

const mapValues = (object: Record<string, unknown>, change: (value: unknown, key: string) => unknown) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

/** Go and .NET read `Amount` as `amount`, so beside a declared name its other spellings must not pass as extras. */
function exactNames(names: string[]): (data: object) => boolean {
  const [declared, folded] = [new Set(names), new Map(names.map((name) => [foldCase(name), name]))];
  return (data) => {
    for (const key of Object.keys(data)) {
      const meant = declared.has(key) ? undefined : folded.get(foldCase(key));
      if (meant) fail('ARGUMENTS_INVALID', `an argument's name differs from ${quote(meant)} only by case`);
    }
    return true;
  };
}

/** A copy of the schema with that check beside each `properties`. The names are added to `declared`. */
function withExactNames(schema: unknown, declared: Set<string>): unknown {
  if (Array.isArray(schema)) return schema.map((each) => withExactNames(each, declared));
  if (!isObject(schema)) return schema;
  const copy = mapValues(schema, (value, keyword) => {
    if (HOLDS_DATA.has(keyword)) return value;
    const inner = (each: unknown) => withExactNames(each, declared);
    return HOLDS_SCHEMAS.has(keyword) && isObject(value) ? mapValues(value, inner) : inner(value);
  });
  if (!isObject(schema['properties'])) return copy;
  const names = Object.keys(schema['properties']);
  for (const name of names) declared.add(name);
  return { ...copy, [EXACT_NAMES]: names };
}

// Ajv keeps all that it compiles, so each policy has its own, which goes when the policy does.
const compilers = new WeakMap<Policy, Ajv2020>();
const validators = new WeakMap<Operation, Validator>();

function compile(policy: Policy, operation: Operation): Validator {
  let ajv = compilers.get(policy);
  if (!ajv) {
    ajv = createAjv().addKeyword({ keyword: EXACT_NAMES, type: 'object', compile: exactNames }) as Ajv2020;
    // The policy compiler has checked the schema, and checking it again takes longer than compiling it.
    ajv.opts.validateSchema = false;
    compilers.set(policy, ajv);
  }
  const declared = new Set<string>();
  const validate = ajv.compile(withExactNames(operation.arguments, declared) as object);
  return (value) => {
    if (validate(value)) return;
    const { instancePath = '', message = 'do not fit the schema' } = validate.errors?.at(-1) ?? {};
    // A name that the schema does not declare is the caller's content.
    const place = instancePath.replace(/[^/]+/g, (step) => (declared.has(step) || /^\d{1,3}$/.test(step) ? step : '*'));
    fail('ARGUMENTS_INVALID', `${place ? `the argument ${quote(place)}` : 'the arguments'} ${message}`);
  };
}

/** The check of an operation's arguments against its schema, compiled on first use. */
export function validatorOf(policy: Policy, operation: Operation): Validator {
  let validator = validators.get(operation);
  if (!validator) validators.set(operation, (validator = compile(policy, operation)));
  return validator;
}
