import { Document, visit } from 'yaml';
import { quote, UsageError } from '../../core/errors.js';
import { printable, suggestName, type Problem } from '../../core/problems.js';
import { parseYaml, type YamlSource } from '../../core/yaml-file.js';
import { compilePolicy } from '../compile.js';
import { METHODS } from '../file/tools.js';
import { NAME } from '../file/values.js';
import { starterPolicy } from '../starter.js';
import { Place, Refusal } from './document.js';
import { convertOperation, type Endpoint } from './operation.js';
import { toName, type ImportOptions } from './options.js';
import { injectionsFor } from './security.js';

export type { ImportOptions };

const HEADING = [
  'Imported from an OpenAPI description. Before you sign it, set the tenants, instructions, budgets and limits,',
  'check the URLs that secrets go to, tighten the arguments, and read the descriptions: the model will.',
];

const routeOf = ({ method, path }: Endpoint) => `${method} ${path}`;
const idOf = (endpoint: Endpoint) => endpoint.operation.at('operationId').text;

function endpointsOf(source: YamlSource): Endpoint[] {
  const root = new Place(source.value);
  if (!/^3\.[01](?:\.|$)/.test(String(root.at('openapi').value))) {
    throw source.explain([
      { path: ['openapi'], message: 'must be 3.0.x or 3.1.x', suggestion: 'convert the description first' },
    ]);
  }
  try {
    return root.at('paths').keys.flatMap((path) => {
      const pathItem = root.at('paths').at(path).resolved();
      const endpoints = METHODS.map((method) => ({
        method,
        path,
        pathItem,
        operation: pathItem.at(method.toLowerCase()),
      }));
      return endpoints.filter(({ operation }) => operation.exists);
    });
  } catch (error) {
    throw error instanceof Refusal ? source.explain(error.problems) : error;
  }
}

export const listOperations = (source: YamlSource): string[] =>
  endpointsOf(source).map((endpoint) => `${routeOf(endpoint)}  ${idOf(endpoint) ?? ''}`.trim());

function choose(endpoints: readonly Endpoint[], wanted: readonly string[]): Set<Endpoint> {
  const known = new Map(
    endpoints.flatMap((each) => [
      [routeOf(each), each],
      [idOf(each) ?? routeOf(each), each],
    ]),
  );
  return new Set(
    wanted.map((name) => {
      const endpoint = known.get(name);
      if (endpoint) return endpoint;
      throw new UsageError(`there is no operation ${quote(name)}: ${printable(suggestName(name, [...known.keys()]))}`);
    }),
  );
}

function serverOf(root: Place, { pathItem, operation }: Endpoint): string {
  const [server] = [operation, pathItem, root].flatMap((place) => place.at('servers').items);
  const url = server?.at('url').text?.replace(/\{([^{}]+)\}/g, (whole, name: string) => {
    const { value } = server.at('variables').at(name).at('default');
    return typeof value === 'string' || typeof value === 'number' ? String(value) : whole;
  });
  if (url && /^https?:\/\/[^{}]+$/i.test(url)) return url;
  return (server ?? root.at('servers')).refuse('gives no complete URL', 'add --url');
}

/** A whole policy, with the starter's limits, in which one phase may call the chosen operations. It is known to compile. */
export async function policyFromOpenApi(
  source: YamlSource,
  wanted: readonly string[],
  options: ImportOptions,
): Promise<string> {
  if (!NAME.test(options.tool)) throw new UsageError(`--tool must be a name, like ${toName(options.tool)}`);
  const root = new Place(source.value);
  const operations = new Map<string, object>();
  const usersOfSecret = new Map<string, string[]>();
  const notes = [...HEADING];
  const problems: Problem[] = [];
  let url = options.url;
  for (const endpoint of choose(endpointsOf(source), wanted)) {
    try {
      const server = options.url ?? serverOf(root, endpoint);
      if (server !== (url ??= server))
        endpoint.operation.refuse('has another server than the rest', 'import it as its own tool');
      const name = toName(idOf(endpoint) ?? routeOf(endpoint).toLowerCase());
      if (operations.has(name))
        endpoint.operation.refuse(`would be a second operation named ${name}`, 'change its operationId');
      const inject = injectionsFor(root, endpoint.operation, server, options);
      operations.set(
        name,
        convertOperation(endpoint, inject, (note) => notes.push(`Left out ${note}.`)),
      );
      for (const { secret } of inject) usersOfSecret.set(secret, [...(usersOfSecret.get(secret) ?? []), name]);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      problems.push(...error.problems);
    }
  }
  if (problems.length > 0) throw source.explain(problems);

  const { tenants, context, limits, laneLifetimes } = parseYaml(await starterPolicy(), 'starter').value as Record<
    string,
    unknown
  >;
  const bySecret = (make: (secret: string, users: string[]) => object) =>
    new Map([...usersOfSecret].map(([secret, users]) => [secret, make(secret, users)]));
  const work = {
    instructions: 'Do what the user asks, with the tools that you have.',
    sourceKinds: ['user_request', 'assistant_turn', 'tool_result'],
    grants: [...usersOfSecret.keys()],
    handleLifetime: '10m',
  };
  const policy = {
    version: 1,
    tenants,
    initialPhase: 'work',
    phases: { work },
    secrets: bySecret((secret) => ({ from: 'manager', path: secret })),
    tools: { [options.tool]: { url, timeout: '10s', maxReplyBytes: '128KiB', operations } },
    grants: bySecret((secret, users) => ({ secret, operations: users, uses: 20, usesPerTask: 20, lifetime: '1h' })),
    context,
    limits,
    laneLifetimes,
  };
  const text = notes.map((note) => `# ${printable(note)}\n`).join('') + toYaml(policy);
  await compilePolicy(parseYaml(text, '(the imported policy)'));
  return text;
}

/** Another party's text goes to a terminal and a reviewer, so what neither would show is written as an escape. */
function toYaml(value: object): string {
  const hidden = /(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
  const document = new Document(value, { aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_key, node) {
      if (typeof node.value === 'string' && node.value.search(hidden) >= 0) node.type = 'QUOTE_DOUBLE';
    },
  });
  return document
    .toString({ lineWidth: 120, doubleQuotedAsJSON: true })
    .replace(hidden, (character) => `\\U${character.codePointAt(0)?.toString(16).padStart(8, '0')}`);
}
