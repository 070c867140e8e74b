import { makeExportId } from '../context/export-id.js';
import { selectForModel, type Selection } from '../context/lanes.js';
import { toMessage } from '../context/render.js';
import type { Rules } from '../context/rules.js';
import { canonicalJson, DIGEST_PATTERN, digestOf } from '../core/digest.js';
import { fail } from '../core/errors.js';
import { meanwhile } from '../core/meanwhile.js';
import type { Event } from '../evidence/events.js';
import { fromRanges, type ExportStatement } from '../evidence/statements.js';
import type { Grant, Handle } from '../gen/phaselock/v1/common.js';
import type { ExportRequest, ExportResponse, OperationDefinition } from '../gen/phaselock/v1/sidecar.js';
import { secretsOf, type Operation } from '../policy/policy.js';
import { loadWorkable, retryingConflicts, type Loaded } from './loading.js';
import type { Work } from './parts.js';
import type { OpenContext } from './sessions.js';
import { idsOf, record, type Written } from './writing.js';

export async function exportContext(work: Work, request: ExportRequest): Promise<ExportResponse> {
  const attempt = async () => {
    const loaded = await loadWorkable(work, false);
    return (await recordExport(work, loaded, planExport(loaded, request))).response;
  };
  return work.sessions.inTurn(work.authority.session, () => retryingConflicts(attempt));
}

interface PlannedExport {
  readonly request: ExportRequest;
  readonly selection: Selection;
  readonly exportJson: string;
}

export function planExport({ standing, rules, open }: Loaded, request: ExportRequest): PlannedExport {
  const { context, header, digest } = open;
  const selection = selectForModel(context, rules, standing.now);
  const statement: ExportStatement = {
    schema: 'phaselock.export.v1',
    epoch: header.epoch,
    revision: header.revision,
    digest,
    population: context.size.items,
    modelItemsDigest: digestOf({
      schema: 'phaselock.model-items.v1',
      items: selection.conversation.map((entry) => entry.digest).join(),
    }),
    dispositions: selection.dispositions,
    handleItems: selection.handleItems,
  };
  return { request, selection, exportJson: canonicalJson(statement) };
}

/** The conversation as a caller needs it that may still hold the last export. */
function render({ key, lastExport }: OpenContext, { request, selection: { conversation, labels } }: PlannedExport) {
  const held = lastExport?.id === request.sinceExportId ? lastExport.itemIds : undefined;
  const firstNew = held ? conversation.findIndex(({ item }) => !held.has(item.id)) : 0;
  const unchanged = firstNew < 0 ? conversation.length : firstNew;
  const itemIds = idsOf(conversation);
  return {
    thisExport: { id: makeExportId(key, labels), itemIds: new Set(itemIds) },
    unchangedItemIds: itemIds.slice(0, unchanged),
    messages: conversation.slice(unchanged).map(({ item }) => toMessage(item)),
  };
}

/** Nothing is released until the broker has committed the export's evidence, with that of `written` if given (L22). */
export async function recordExport(
  work: Work,
  { rules, open }: Loaded,
  planned: PlannedExport,
  written?: Written,
): Promise<{ response: ExportResponse; writeReceipt: string }> {
  const { header } = open;
  const { exportJson, selection } = planned;
  const [{ writeReceipt, exportReceipt, grants, handles }, { thisExport, unchangedItemIds, messages }] =
    await meanwhile(record(work, written, { exportJson, heldHandles: Object.fromEntries(open.handles) }), () =>
      render(open, planned),
    );
  const { event } = work.authority.receipt(exportReceipt, 'context.exported');
  // An event is canonical JSON, and parsing it has kept its members in order.
  if (JSON.stringify(event.export) !== exportJson || event.policy !== rules.policy.digest) {
    fail('RECEIPT_INVALID', 'the receipt is for another export');
  }
  checkHandles(event, handles, rules);
  open.handles.clear();
  for (const { grant, handle } of handles) open.handles.set(grant, handle);
  open.lastExport = thisExport;
  const dispositions = [...selection.dispositions, ...event.handleDispositions].map(({ state, lane, ids }) => ({
    state,
    lane,
    itemIds: fromRanges(ids),
  }));
  work.metrics.exported(dispositions);

  const edges = rules.policy.edges.filter((edge) => edge.from === rules.phaseName);
  const response: ExportResponse = {
    exportId: thisExport.id,
    phase: header.phase,
    epoch: header.epoch,
    revision: header.revision,
    instructions: rules.instructions,
    unchangedItemIds,
    messages,
    grants,
    handles,
    operations: callableOperations(grants, rules),
    localTools: [...rules.phase.localTools],
    unansweredCalls: selection.unansweredCalls,
    dispositions,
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
