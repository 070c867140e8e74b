// Each part of a request has one owner: an argument, an injection, the policy's own text or the gateway.
import { quote } from '../../core/errors.js';
import { pointerSegments } from '../../core/json-text.js';
import type { Path } from '../../core/problems.js';
import { isMapping } from '../../core/yaml-data.js';
import { HTTP_KEYS, type OperationEntry, type ToolEntry } from '../file/tools.js';
import type { HttpRequest, Operation } from '../policy.js';
import { PLACEHOLDER } from '../request-encoding.js';
import { propertiesOf } from './arguments.js';
import type { Review } from './review.js';

interface Subject {
  readonly path: Path;
  readonly toolPath: Path;
  readonly tool: ToolEntry;
  readonly entry: OperationEntry;
  readonly operation: Operation;
}

/** They frame or route the message. */
const GATEWAY_HEADERS = new Set([
  'host',
  'connection',
  'content-length',
  'content-encoding',
  'transfer-encoding',
  'accept-encoding',
  'keep-alive',
  'upgrade',
  'te',
  'trailer',
  'expect',
]);

export const climbs = (path: string): boolean => /\/(?:\.|%2e){1,2}(?:\/|$)/i.test(path);

export function checkRequest(review: Review, subject: Subject): void {
  const { path, entry, operation } = subject;
  const { request } = operation;
  const foreign = request.protocol === 'mcp' ? HTTP_KEYS : (['remoteName'] as const);
  for (const key of foreign) {
    if (entry[key] !== undefined)
      review.report([...path, key], `does not apply to an ${request.protocol} tool`, 'take it out');
  }

  const places = new Places(review);
  const declared = propertiesOf(operation.arguments);
  let inBody = Object.keys(declared);
  if (request.protocol === 'http') {
    const templated = checkHttp(review, subject, request, places);
    const left = inBody.filter((name) => !templated.has(name) && !request.query.includes(name));
    inBody = request.body === 'none' ? [] : left;
    for (const name of [...request.query, ...(request.body === 'none' ? left : [])]) {
      places.take(path, `the query parameter ${quote(name)}`, 'an argument');
    }
    for (const name of inBody) places.take(path, `the form field ${quote(name)}`, 'an argument');
  }
  checkInjections(review, subject, places, Object.fromEntries(inBody.map((name) => [name, declared[name]])));
}

class Places {
  readonly #owners = new Map<string, string>();

  constructor(private readonly review: Review) {}

  take(path: Path, place: string, owner: string): void {
    const earlier = this.#owners.get(place);
    if (earlier) this.review.report(path, `${place} is already taken by ${earlier}`, 'keep one of the two');
    this.#owners.set(place, owner);
  }

  takeHeader(path: Path, name: string, owner: string): void {
    const header = name.toLowerCase();
    if (GATEWAY_HEADERS.has(header)) this.review.report(path, `the gateway sets the header ${header} itself`);
    this.take(path, `the header ${header}`, owner);
  }
}

/** Returns the arguments that the templates use. */
function checkHttp(
  review: Review,
  { path, entry, operation }: Subject,
  request: HttpRequest,
  places: Places,
): Set<string> {
  const declared = propertiesOf(operation.arguments);
  const required = (operation.arguments['required'] ?? []) as string[];
  const used = new Set<string>();
  const checkTemplate = (at: Path, template: string, mustBeGiven: boolean) => {
    if (/[{}]/.test(template.replace(PLACEHOLDER, '')))
      review.report(at, 'has a stray brace', 'write an argument as {name}');
    for (const [, name = ''] of template.matchAll(PLACEHOLDER)) {
      used.add(name);
      const schema = review.find(at, name, 'argument', declared);
      if (schema === undefined) continue;
      if (mustBeGiven && !required.includes(name))
        review.report(at, `${quote(name)} is optional`, 'add it to arguments.required');
      if (isMapping(schema) && (schema['type'] === 'object' || schema['type'] === 'array')) {
        review.report(at, `${quote(name)} is not text, a number or a boolean`);
      }
    }
  };

  for (const key of ['method', 'path'] as const) {
    if (entry[key] === undefined)
      review.report([...path, key], 'is missing', 'an HTTP operation has a method and a path');
  }
  const literal = request.path.replace(PLACEHOLDER, 'x');
  if (!/^\/(?!\/)(?:[\w.~!$&'()*+,;=:@/{}-]|%[\da-f]{2})*$/i.test(literal) || climbs(literal)) {
    review.report(
      [...path, 'path'],
      'must start with one / and have no query, space, or . or .. segment',
      'percent-encode other characters, and list query arguments under query',
    );
  }
  checkTemplate([...path, 'path'], request.path, true);
  for (const [header, template] of Object.entries(request.headers)) {
    checkTemplate([...path, 'headers', header], template, false);
    places.takeHeader([...path, 'headers', header], header, 'the headers');
  }
  request.query.forEach((name, index) => review.find([...path, 'query', index], name, 'argument', declared));
  if (request.idempotencyHeader) {
    places.takeHeader([...path, 'idempotencyHeader'], request.idempotencyHeader, 'idempotencyHeader');
  }
  if (request.body !== 'none' && ['GET', 'HEAD'].includes(request.method)) {
    review.report([...path, 'body'], `a ${request.method} request has no body`, 'take it out');
  }
  return used;
}

function checkInjections(review: Review, subject: Subject, places: Places, bodyArguments: object): void {
  const { path, toolPath, tool, operation } = subject;
  const { request } = operation;
  const body = request.protocol === 'mcp' ? 'json' : request.body;
  const pointers: string[] = [];
  operation.inject.forEach((injection, index) => {
    const own = index - tool.inject.length;
    const at = own < 0 ? [...toolPath, 'inject', index] : [...path, 'inject', own];
    const owner = `the injection of ${quote(injection.secret)}`;
    if ((injection.as === 'json' || injection.as === 'form') && injection.as !== body) {
      const message = `needs a ${injection.as} body, which ${quote(String(path.at(-1)))} does not have`;
      return review.report(at, message, `inject it elsewhere, or give the operation "body: ${injection.as}"`);
    }
    switch (injection.as) {
      case 'header':
        return places.takeHeader(at, injection.name, owner);
      case 'query':
        return places.take(at, `the query parameter ${quote(injection.name)}`, owner);
      case 'form':
        return places.take(at, `the form field ${quote(injection.name)}`, owner);
      case 'clientCertificate':
        return places.take(at, 'the client certificate', owner);
      case 'json': {
        const inside = `${injection.pointer}/`;
        if (pointers.some((other) => other.startsWith(inside) || inside.startsWith(other))) {
          review.report(at, `${quote(injection.pointer)} overlaps another injection`, 'keep one of the two');
        } else if (overlapsArgument({ properties: bodyArguments }, pointerSegments(injection.pointer))) {
          review.report(at, `${quote(injection.pointer)} is also an argument`, 'take it out of the arguments');
        }
        pointers.push(inside);
        return undefined;
      }
      default:
        return places.takeHeader(at, 'authorization', owner);
    }
  });
}

/** A secret may go inside an argument that is an object, as long as the model does not supply that very member. */
function overlapsArgument(schema: unknown, [member, ...rest]: string[]): boolean {
  if (member === undefined) return true;
  const properties = propertiesOf(schema);
  if (!Object.hasOwn(properties, member)) return false;
  const inner = properties[member];
  return !isMapping(inner) || inner['type'] !== 'object' || overlapsArgument(inner, rest);
}
