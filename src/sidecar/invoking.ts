import type { Context } from '../context/context.js';
import type { OperationResult } from '../context/intake.js';
import type { Item } from '../context/item.js';
import { storeKey } from '../context/stored.js';
import { randomId } from '../core/digest.js';
import { fail, hasReason } from '../core/errors.js';
import { shortText } from '../core/request-fields.js';
import type { VerifiedReceipt } from '../evidence/receipt.js';
import { Outcome, type ToolReply } from '../gen/phaselock/v1/common.js';
import type { InvokeRequest, InvokeResponse, ToolCall } from '../gen/phaselock/v1/sidecar.js';
import type { Standing } from './authority.js';
import { draftAhead, type Drafting } from './drafting.js';
import { checkHandles } from './exporting.js';
import { currentStanding, load, loadWorkable, retryingConflicts, rulesOf, type Loaded } from './loading.js';
import type { Work } from './parts.js';
import type { OpenContext } from './sessions.js';
import { recordWrite, write, type Written } from './writing.js';

/** The tool's own deadline, which the policy sets and the broker enforces, is what ends a call. */
const CALL_TIMEOUT_MS = 60 * 60_000;

interface Answered {
  readonly result: OperationResult;
  readonly receipt: VerifiedReceipt<'call.finished' | 'call.settled'>;
  /** Of the call itself. */
  readonly drafting: Drafting;
}

export async function invoke(work: Work, request: InvokeRequest): Promise<InvokeResponse> {
  const { authority, sessions } = work;
  const { operation, handles } = request;
  shortText('operation', operation, { max: 128 });
  const id = shortText('call_id', request.callId, { max: 128, optional: true }) || `call_${randomId()}`;
  const call = { id, name: operation, argumentsJson: request.argumentsJson || '{}' };

  const { epoch, answer, drafting } = await retryingConflicts((tries) =>
    callThroughBroker(work, call, handles, tries === 0),
  );
  const receipt = authority.receipt(answer.receipt, 'call.finished', 'call.settled');
  const { reservation, outcome } = receipt.event;
  if (receipt.event.operation !== operation) fail('RECEIPT_INVALID', 'the receipt is for another operation');

  const result = answer.reply && { call, reply: answer.reply, isError: outcome !== 'SUCCEEDED', epoch };
  const standing = authority.standing(answer.standing);
  if (answer.handles.length > 0) checkHandles(receipt.event, answer.handles, await rulesOf(work, standing));
  const item =
    result &&
    (await sessions.inTurn(authority.session, () => appendResult(work, standing, { result, receipt, drafting })));
  for (const { grant, handle } of answer.handles) sessions.get(authority.session)?.handles.set(grant, handle);
  return {
    outcome: Outcome[outcome],
    reply: item && replyIn(item),
    handles: answer.handles,
    itemId: item?.id ?? 0,
    reservation,
    receipt: answer.receipt,
  };
}

/**
 * No tool is called for a task whose context is lost or rolled back (R5). With `trustCache`, a store that agrees with the
 * cache is compared with the head by the broker as it reserves, which saves a round trip.
 */
async function callThroughBroker(work: Work, call: ToolCall, handles: string[], trustCache: boolean) {
  const { authority, sessions, store } = work;
  const { withdrawn, ...found } = await sessions.inTurn(authority.session, async () => {
    const cached = trustCache ? sessions.get(authority.session) : undefined;
    const agrees = cached?.digest && (await store.peek(storeKey(cached.header.scope)))?.digest === cached.digest;
    const open = agrees ? cached : (await loadWorkable(work, false)).open;
    assertAnswerable(open, call.id, call.name);
    const withdrawn = [...open.handles].filter(([, handle]) => handles.includes(handle));
    for (const [grant] of withdrawn) open.handles.delete(grant);
    return { epoch: open.header.epoch, assumedHead: agrees ? open.digest : '', withdrawn };
  });
  try {
    const request = { callId: call.id, operation: call.name, argumentsJson: call.argumentsJson, handles, ...found };
    const drafting = draftAhead(work, call.argumentsJson.length, (intake) => intake.addCall(call));
    return { epoch: found.epoch, drafting, answer: await authority.ask('call', request, CALL_TIMEOUT_MS) };
  } catch (error) {
    // If they are still live, the next export hands them out again, so refused calls do not pile up handles.
    for (const [grant, handle] of withdrawn) sessions.get(authority.session)?.handles.set(grant, handle);
    throw error;
  }
}

const resultOf = (context: Context, callId: string): Item | undefined =>
  context.exchangeWithCall(callId)?.find(({ item }) => item.answers?.call === callId)?.item;

/** A call that this epoch's gateway has answered may be repeated: the broker gives the recorded result. */
function assertAnswerable({ context, header }: OpenContext, callId: string, operation: string): void {
  const asked = context.exchangeWithCall(callId)?.[0].item.calls?.find(({ id }) => id === callId);
  if (asked && asked.name !== operation) fail('CALL_CONFLICT', 'the call with this id names another tool');
  const result = resultOf(context, callId);
  if (result && result.answers?.reply?.epoch !== header.epoch)
    fail('CALL_CONFLICT', 'the call with this id has been answered');
}

/** What the agent gets is what the item holds, so credentials are out of it, and a held result is not there at all. */
function replyIn({ kind, text, answers }: Item): ToolReply | undefined {
  const reply = kind === 'tool_result' ? answers?.reply : undefined;
  return reply && { status: reply.status, headers: Object.fromEntries(reply.headers), body: text };
}

/** A transition waits for results until it has a token. After that, a result is recorded but not appended. */
const takesResults = ({ blocked, task }: Standing, epoch: number): boolean =>
  task.epoch === epoch && (!blocked || task.pending?.sequence === 0);

function appendResult(work: Work, known: Standing, answered: Answered): Promise<Item | undefined> {
  const { result } = answered;
  return retryingConflicts(async (tries) => {
    const cached = work.sessions.get(work.authority.session);
    const standing = tries === 0 && cached?.digest === known.head.digest ? known : await currentStanding(work);
    if (!takesResults(standing, result.epoch)) return undefined;
    const rules = await rulesOf(work, standing);
    const loaded = { standing, rules, open: await load(work, standing, { rules, trustCache: tries === 0 }) };
    const earlier = resultOf(loaded.open.context, result.call.id);
    if (earlier) return earlier;
    const written = await writeResult(work, loaded, answered);
    if (written) await recordWrite(work, written);
    return written?.entries.at(-1)?.item;
  }).catch((error: unknown) => {
    // A transition overtook the write. The tool has acted, so the call must not look refused.
    if (hasReason(error, 'TRANSITION_PENDING')) return undefined;
    throw error;
  });
}

/** The tool has acted, so a result that cannot fit is no error: a sentence that says so takes its place. */
async function writeResult(
  work: Work,
  loaded: Loaded,
  { result, receipt: { digest, event }, drafting }: Answered,
): Promise<Written | undefined> {
  for (const candidate of [() => result, () => stubFor(result)]) {
    try {
      const intake = await drafting(loaded);
      await intake.addOperationResult(candidate());
      const writing = await write(work, loaded, { receipt: digest, reservation: event.reservation }, intake);
      await writing.stored;
      return writing;
    } catch (error) {
      if (!hasReason(error, 'CONTEXT_FULL', 'LIMIT_EXCEEDED')) throw error;
    }
  }
  return undefined;
}

function stubFor(result: OperationResult): OperationResult {
  const body = `[The call finished, but its result of ${Buffer.byteLength(result.reply.body)} bytes does not fit in the context.]`;
  return { ...result, reply: { status: result.reply.status, headers: {}, body }, isStub: true };
}
