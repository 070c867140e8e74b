import { makeExportId } from '../context/export-id.js';
import { selectForModel } from '../context/lanes.js';
import { toMessage } from '../context/render.js';
import type { Rules } from '../context/rules.js';
import { canonicalJson, DIGEST_PATTERN, digestOf } from '../core/digest.js';
import { fail } from '../core/errors.js';
import type { Event } from '../evidence/events.js';
import { fromRanges, type ExportStatement } from '../evidence/statements.js';
import type { Grant, Handle } from '../gen/phaselock/v1/common.js';
import type { ExportRequest, ExportResponse, OperationDefinition } from '../gen/phaselock/v1/sidecar.js';
import { secretsOf, type Operation } from '../policy/policy.js';
import { loadWorkable, retryingConflicts, type Loaded } from './loading.js';
import type { Work } from './parts.js';
import { idsOf, record, type Written } from './writing.js';

export async function exportContext(work: Work, request: ExportRequest): Promise<ExportResponse> {
  const attempt = async () => (await recordExport(work, await loadWorkable(work, false), request)).response;
  return work.sessions.inTurn(work.authority.session, () => retryingConflicts(attempt));
}

/** Nothing is released until the broker has committed the export's evidence, with that of `written` if given (L22). */
export async function recordExport(
  work: Work,
  { standing, rules, open }: Loaded,
  { sinceExportId }: ExportRequest,
  written?: Written,
): Promise<{ response: ExportResponse; writeReceipt: string }> {
  const { context, header } = open;
  const { conversation, labels, unansweredCalls, dispositions, handleItems } = selectForModel(
    context,
    rules,
    standing.now,
  );
  const statement: ExportStatement = {
    schema: 'phaselock.export.v1',
    epoch: header.epoch,
    revision: header.revision,
    digest: open.digest,
    population: context.size.items,
    modelItemsDigest: digestOf({
      schema: 'phaselock.model-items.v1',
      items: conversation.map(({ digest }) => digest).join(),
    }),
    dispositions,
    handleItems,
  };
  const exportJson = canonicalJson(statement);
  const { writeReceipt, exportReceipt, grants, handles } = await record(work, written, {
    exportJson,
    heldHandles: Object.fromEntries(open.handles),
  });
  const { event } = work.authority.receipt(exportReceipt, 'context.exported');
  if (canonicalJson(event.export) !== exportJson || event.policy !== rules.policy.digest) {
    fail('RECEIPT_INVALID', 'the receipt is for another export');
  }
  checkHandles(event, handles, rules);
  open.handles.clear();
  for (const { grant, handle } of handles) open.handles.set(grant, handle);

  const held = open.lastExport?.id === sinceExportId ? open.lastExport.itemIds : undefined;
  const firstNew = held ? conversation.findIndex(({ item }) => !held.has(item.id)) : 0;
  const unchanged = firstNew < 0 ? conversation.length : firstNew;
  const itemIds = idsOf(conversation);
  const exportId = makeExportId(open.key, labels);
  open.lastExport = { id: exportId, itemIds: new Set(itemIds) };
  const accounted = [...dispositions, ...event.handleDispositions].map(({ ids, ...rest }) => ({
    ...rest,
    itemIds: fromRanges(ids),
  }));
  work.metrics.exported(accounted);

  const edges = rules.policy.edges.filter((edge) => edge.from === rules.phaseName);
  const response: ExportResponse = {
    exportId,
    phase: header.phase,
    epoch: header.epoch,
    revision: header.revision,
    instructions: rules.instructions,
    unchangedItemIds: itemIds.slice(0, unchanged),
    messages: conversation.slice(unchanged).map(({ item }) => toMessage(item)),
    grants,
    handles,
    operations: callableOperations(grants, rules),
    localTools: [...rules.phase.localTools],
    unansweredCalls,
    dispositions: accounted,
    receipt: exportReceipt,
    edges: edges.map((edge) => ({
      toPhase: edge.to,
      needsApproval: edge.takenBy !== 'agent',
      takesSummary: !!edge.summary,
    })),
  };
  return { response, writeReceipt };
}

/** Each handle must be one that the signed event lists, live at its time, for an audience of the policy (L17, L18). */
export function checkHandles(
  event: Pick<Event<'handles.minted'>, 'handles' | 'time'>,
  handles: readonly Handle[],
  { policy }: Rules,
): void {
  const valid = ({ handle, digest, grant, audience, expiresAt }: Handle, index: number) => {
    const signed = event.handles[index];
    const listed = signed?.digest === digest && signed.grant === grant && signed.audience === audience;
    const wellFormed = /^[\w-]{43,128}$/.test(handle) && DIGEST_PATTERN.test(digest.replace(/^hmac-/, ''));
    return listed && wellFormed && signed.expiresAt === expiresAt && expiresAt > event.time && audience in policy.tools;
  };
  if (!handles.every(valid)) fail('HANDLE_MISBOUND', 'the broker gave a handle that its receipt does not vouch for');
}

const definitions = new WeakMap<Operation, OperationDefinition>();

/** The operations for which each secret has a grant with uses left. */
function callableOperations(grants: readonly Grant[], { policy }: Rules): OperationDefinition[] {
  const granted = new Map<string, Set<string>>();
  for (const { state, operations, secret } of grants) {
    for (const name of state === 'ACTIVE' ? operations : [])
      granted.set(name, (granted.get(name) ?? new Set()).add(secret));
  }
  return [...granted].flatMap(([name, secrets]) => {
    const operation = policy.operations[name];
    if (!operation) return [];
    const definition = definitions.get(operation) ?? {
      name,
      description: operation.description,
      argumentsSchemaJson: JSON.stringify(operation.arguments),
      secrets: secretsOf(operation),
    };
    definitions.set(operation, definition);
    return definition.secrets.every((secret) => secrets.has(secret)) ? definition : [];
  });
}
