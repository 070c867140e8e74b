// From the written form to the compiled one. Nothing is checked here.
import { canonicalJson } from '../../core/digest.js';
import { named, withNamedRecords } from '../named.js';
import type { Edge, Fate, Operation, Policy } from '../policy.js';
import type { EdgeEntry, PolicyFile } from './schema.js';
import type { OperationEntry, ToolEntry } from './tools.js';

export const LISTED_FATES = ['keep', 'remove', 'tombstone'] as const;

function lowerRequest(name: string, entry: OperationEntry, { protocol }: ToolEntry): Operation['request'] {
  if (protocol === 'mcp') return { protocol, name: entry.remoteName ?? name };
  const { method = 'GET', path = '/', query = [], headers = {}, idempotencyHeader } = entry;
  const body = entry.body ?? (['POST', 'PUT', 'PATCH'].includes(method) ? 'json' : 'none');
  return { protocol, method, path, query, headers, body, idempotencyHeader };
}

/** Every argument ends up in the request, so a schema is closed unless it says otherwise. */
const lowerArguments = (schema: Record<string, unknown>) => ({
  type: 'object',
  properties: {},
  ...('unevaluatedProperties' in schema ? {} : { additionalProperties: false }),
  ...schema,
});

function lowerEdge(entry: EdgeEntry): Edge {
  const { from, to, takenBy, demote, carry, summary } = entry;
  const fates = named<string, Fate>(demote, () => 'demote') as Record<string, Fate>;
  for (const fate of LISTED_FATES) for (const label of entry[fate]) fates[label] = fate;
  return { from, to, takenBy, fates, demoteTo: demote, carry, summary };
}

export function lower({ $schema: _forEditors, ...file }: PolicyFile, tokenizerDigest: string): Policy {
  const operations = Object.create(null) as Record<string, Operation>;
  for (const [toolName, tool] of Object.entries(file.tools)) {
    for (const [name, entry] of Object.entries(tool.operations)) {
      operations[name] ??= {
        tool: toolName,
        description: entry.description,
        arguments: lowerArguments(entry.arguments),
        request: lowerRequest(name, entry, tool),
        inject: [...tool.inject, ...entry.inject],
        safeToRepeat: entry.safeToRepeat,
        result: entry.result,
      };
    }
  }
  const policy: Policy = {
    ...file,
    schema: 'phaselock.policy.v1',
    context: { ...file.context, tokenizerDigest },
    tools: named(file.tools, ({ inject: _inject, operations: _operations, ...tool }) => tool),
    operations,
    grants: named(file.grants, (grant) => ({
      ...grant,
      tool: grant.tool ?? operations[grant.operations[0] ?? '']?.tool ?? '',
    })),
    edges: file.edges.map(lowerEdge),
  };
  // Through JSON, so that what is checked is exactly what a daemon will read from the bundle.
  return withNamedRecords(JSON.parse(canonicalJson(policy)) as Policy);
}
