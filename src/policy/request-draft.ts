// Where each argument goes in a request. It stays data there, or the call is refused.
import { fail, quote } from '../core/errors.js';
import { members } from '../core/json-text.js';
import { walkJson } from '../core/json-walk.js';
import type { HttpRequest, Injection, Operation } from './policy.js';
import { fitsHeader, foldCase, percentEncode, PLACEHOLDER, type Pair } from './request-encoding.js';
import { draftJson, refuseClash, type JsonPart } from './request-json.js';
import { writtenOut } from './request-numbers.js';

/** A request without its secrets. Only the path is encoded already. */
export interface RequestDraft {
  /** Below the tool's URL. */
  readonly path: string;
  readonly query: readonly Pair[];
  /** By name in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly form: readonly Pair[];
  /** The JSON body or the MCP arguments. */
  readonly json: readonly JsonPart[];
}

/** Arguments by name, as source text. */
type Given = ReadonlyMap<string, string>;

/** `.` or `..`, also as a server sees it that decodes a slash, reads a backslash as one, or drops `;parameters`. */
const DOT_SEGMENT = /(?:^|%2F|%5C)\.\.?(?:$|%2F|%5C|%3B)/;
/** A long name is repeated for every value below it, so a few arguments could spell a huge form. */
const MAX_SPREAD = 16;

const refuse: (message: string) => never = (message) => fail('ARGUMENTS_INVALID', message);

/** A string, number or boolean as text. An exponent is written out, since `atoi` would stop at it. */
function scalar(source: string | undefined): string | undefined {
  if (source === undefined || /^[{[n]/.test(source)) return undefined;
  if (source.startsWith('"')) return JSON.parse(source) as string;
  return /\d[eE]/.test(source) ? writtenOut(source) : source;
}

const namesIn = (template: string): string[] =>
  template.includes('{') ? template.split(PLACEHOLDER).filter((_part, index) => index % 2 === 1) : [];

function fillSegment(template: string, given: Given): string {
  const parts = template.split(PLACEHOLDER).map((part, index) => {
    if (index % 2 === 0) return part.replace(/[^!-~]+/g, percentEncode);
    const text = scalar(given.get(part));
    return text
      ? percentEncode(text)
      : refuse(`the argument ${quote(part)} must be a number or a text that is not empty`);
  });
  const segment = parts.join('');
  if (parts.length === 1 || !DOT_SEGMENT.test(segment)) return segment;
  refuse(`the argument ${namesIn(template).map(quote).join(' or ')} must not make "." or ".." a part of the path`);
}

/** A header that needs an argument which is absent or null is left out. */
function fillHeaders(templates: HttpRequest['headers'], given: Given): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const [header, template] of Object.entries(templates)) {
    if (namesIn(template).some((name) => (given.get(name) ?? 'null') === 'null')) continue;
    const unfit = (): never =>
      refuse(`the header ${quote(header)} takes one line of text, with no control character or space at its ends`);
    const value = template.replace(PLACEHOLDER, (_whole, name: string) => scalar(given.get(name)) ?? unfit());
    headers[header.toLowerCase()] = fitsHeader(value) ? value : unfit();
  }
  return headers;
}

/** A list repeats its name, an object's members become `name[member]`, and null is left out. */
function spread(given: Iterable<Pair>, injections: readonly Injection[]): Pair[] {
  const pairs: Pair[] = [];
  for (const [name, source] of given) {
    let room = MAX_SPREAD * (name.length + source.length) + 4096;
    walkJson<{ name: string; list?: string }>(source, Infinity, {
      root: { name },
      enter(parent, key, depth, isMember) {
        if (isMember && /[[\]]/.test(key))
          refuse('a name inside an argument of a query or a form must hold no bracket');
        return { name: `${parent.name}[${key}]`, list: depth === 1 && !isMember ? parent.name : undefined };
      },
      leave({ state, start, end }) {
        const value = scalar(source.slice(start, end));
        if (value === undefined) return;
        const field = state.list ?? state.name;
        if ((room -= field.length) < 0) fail('LIMIT_EXCEEDED', 'the arguments grow too large as a query or a form');
        pairs.push([field, value]);
      },
    });
  }
  // Many servers read the query and the form as one set, and let `a[b]` and `a` replace each other.
  const within = (inner: string, outer: string) => foldCase(`${inner}[`).startsWith(foldCase(`${outer}[`));
  for (const injection of injections) {
    if (injection.as !== 'query' && injection.as !== 'form') continue;
    const { name: taken, secret } = injection;
    if (pairs.some(([name]) => within(name, taken) || within(taken, name))) refuseClash(secret);
  }
  return pairs;
}

export function draftRequest({ request, inject }: Operation, argumentsJson: string): RequestDraft {
  const given = members(argumentsJson);
  if (request.protocol === 'mcp') return { path: '', query: [], headers: {}, form: [], json: draftJson(given, inject) };

  const rest = new Map(given);
  for (const name of [request.path, ...Object.values(request.headers)].flatMap(namesIn)) rest.delete(name);
  const query = [...given].filter(
    ([name]) => request.query.includes(name) || (request.body === 'none' && rest.has(name)),
  );
  for (const [name] of query) rest.delete(name);
  return {
    path: request.path.replace(/(?:\{[^{}]+\}|[^/])+/g, (segment) => fillSegment(segment, given)),
    query: spread(query, inject),
    headers: fillHeaders(request.headers, given),
    form: request.body === 'form' ? spread(rest, inject) : [],
    json: request.body === 'json' ? draftJson(rest, inject) : [],
  };
}
