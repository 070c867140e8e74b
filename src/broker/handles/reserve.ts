// The first half of a call: everything that is committed before the gateway hears of it (H15, H16).
import { deriveKey } from '../../core/cipher.js';
import { keyedDigest, orderedId } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import { shortText } from '../../core/request-fields.js';
import type { Event, ReservedHandle } from '../../evidence/events.js';
import { operationDigest } from '../../evidence/execution.js';
import { verifyReceipt, type Receipt } from '../../evidence/receipt.js';
import type { CallRequest } from '../../gen/phaselock/v1/authority.js';
import { checkArguments } from '../../policy/arguments.js';
import { secretsOf, type Operation } from '../../policy/policy.js';
import type { TaskChange } from '../tasks/change.js';
import { assertOpen, assertWorkable } from '../tasks/snapshot.js';
import type { GrantState } from '../tasks/state.js';
import { assertGrantActive, chargeRule, readSealed } from './grants.js';
import { checkHandle, reserveHandle } from './ledger.js';

/** How long after its reservation a call may still start. */
const START_WITHIN_MS = 15_000;
const MAX_OPEN_CALLS = 256;

export interface Reservation {
  readonly receipt: Receipt<'call.reserved'>;
  /** Empty once the call's epoch has ended. */
  readonly callKey: Buffer;
  /** Set unless the call has already ended or is UNKNOWN. */
  readonly run?: { readonly sealed: Record<string, string>; readonly timeoutMs: number };
  /** The event that ended the call, if one has. */
  readonly end?: string;
}

export function callKeyOf(
  change: TaskChange,
  { reservation, epoch }: Pick<Event<'call.reserved'>, 'reservation' | 'epoch'>,
): Buffer {
  const { task } = change;
  return task.key && epoch === task.epoch ? deriveKey(change.contextKey(), `call ${reservation}`) : Buffer.alloc(0);
}

export async function reservedAt(change: TaskChange, seq: number): Promise<Receipt<'call.reserved'>> {
  return verifyReceipt(await change.receiptAt(seq), change.keys, 'call.reserved');
}

/** Reserves the call's handles or, if its id is known in this epoch, finds the reservation that it has. */
export async function reserve(change: TaskChange, request: CallRequest): Promise<Reservation> {
  const { task } = change;
  assertOpen(change);
  if (request.epoch !== task.epoch) fail('EXPORT_STALE', 'the task has moved to another epoch since the call was made');
  const callDigest = keyedDigest(change.contextKey(), `call ${shortText('call_id', request.callId, { max: 128 })}`);

  const open = task.calls.find((call) => call.callDigest === callDigest && call.state !== 'ANSWERED');
  if (open) {
    const earlier = await repeated(change, request, open.reservedSeq);
    open.repeated = true;
    if (open.state === 'UNKNOWN') return earlier;
    const sealed = await sealedValues(change, earlier.receipt.event.handles);
    return { ...earlier, run: { sealed, timeoutMs: Math.max(1000, open.dueAt - change.now) } };
  }
  assertWorkable(change);
  if (request.assumedHead && request.assumedHead !== task.head.digest) {
    fail('REVISION_CONFLICT', 'the context that the sidecar found is not the head');
  }
  const [ended] = await change.sql.query<{ reserved_seq: number; end_seq: number }>(
    'SELECT reserved_seq, end_seq FROM calls WHERE session = ? AND call_digest = ?',
    task.session,
    callDigest,
  );
  if (!ended) return reserveAnew(change, request, callDigest);
  return { ...(await repeated(change, request, ended.reserved_seq)), end: await change.receiptAt(ended.end_seq) };
}

async function repeated(change: TaskChange, request: CallRequest, reservedSeq: number): Promise<Reservation> {
  const receipt = await reservedAt(change, reservedSeq);
  const callKey = callKeyOf(change, receipt.event);
  if (operationDigest(callKey, request.operation, request.argumentsJson) !== receipt.event.operationDigest) {
    fail('CALL_CONFLICT', 'this call id was used with another operation or other arguments');
  }
  return { receipt, callKey };
}

async function reserveAnew(change: TaskChange, request: CallRequest, callDigest: string): Promise<Reservation> {
  const { task, now } = change;
  const name = request.operation;
  const policy = await change.policy();
  const operation = policy.operations[name] ?? fail('OPERATION_NOT_ALLOWED', `there is no operation ${quote(name)}`);
  const spent = await checkHandles(change, name, operation, request.handles);
  checkArguments(policy, operation, request.argumentsJson);
  assertNotBlocked(change, name);

  const reservation = orderedId(now);
  const callKey = callKeyOf(change, { reservation, epoch: task.epoch });
  const digest = operationDigest(callKey, name, request.argumentsJson);
  const handles = spent.map(({ digest: handle, grant }) => {
    grant.usesLeft--;
    chargeRule(task, grant.record.rule, 1);
    reserveHandle(change, handle, reservation, digest);
    return { digest: handle, grant: grant.record.name, secret: grant.record.secret, version: grant.version };
  });
  const receipt = change.record({
    type: 'call.reserved',
    reservation,
    operation: name,
    audience: operation.tool,
    operationDigest: digest,
    notAfter: now + START_WITHIN_MS,
    handles,
  });
  // The gateway may spend the tool's timeout twice: once to get an OAuth2 token or an MCP session, and once on the call.
  const timeoutMs = START_WITHIN_MS + 2 * (policy.tools[operation.tool]?.timeout ?? 0);
  task.calls.push({
    reservation,
    callDigest,
    operation: name,
    safeToRepeat: operation.safeToRepeat,
    reservedSeq: receipt.event.seq,
    rules: spent.map(({ grant }) => grant.record.rule),
    state: 'RESERVED',
    dueAt: now + timeoutMs,
    repeated: false,
  });
  return { receipt, callKey, run: { sealed: await sealedValues(change, handles), timeoutMs } };
}

/** Exactly one live handle for each of the operation's secrets. */
async function checkHandles(change: TaskChange, name: string, operation: Operation, handles: readonly string[]) {
  const needed = secretsOf(operation);
  if (handles.length > needed.length) fail('INVALID_REQUEST', `${quote(name)} takes ${needed.length} handle(s)`);
  const checked: { digest: string; grant: GrantState }[] = [];
  for (const handle of handles) checked.push(await checkHandle(change, handle));
  if (!change.task.grants.some(({ record }) => record.operations.includes(name))) {
    fail('OPERATION_NOT_ALLOWED', `no grant of phase ${quote(change.task.phase)} covers ${quote(name)}`);
  }
  for (const { grant } of checked) {
    if (grant.record.audience !== operation.tool || !grant.record.operations.includes(name)) {
      fail('HANDLE_MISBOUND', `grant ${quote(grant.record.name)} does not cover ${quote(name)}`);
    }
    assertGrantActive(change, grant);
  }
  const missing = needed.find((secret) => !checked.some(({ grant }) => grant.record.secret === secret));
  if (missing) fail('INVALID_REQUEST', `${quote(name)} needs a handle for secret ${quote(missing)}`);
  return checked;
}

function assertNotBlocked({ task, now }: TaskChange, operation: string): void {
  const blocking = task.calls.find(
    (call) =>
      call.operation === operation &&
      !call.safeToRepeat &&
      (call.state === 'UNKNOWN' || (call.state === 'RESERVED' && now >= call.dueAt)),
  );
  if (blocking) {
    const cause = `the outcome of reservation ${blocking.reservation} is unknown`;
    fail('OPERATION_BLOCKED', `${quote(operation)} is blocked until it is settled: ${cause}`);
  }
  if (task.calls.length >= MAX_OPEN_CALLS) fail('OVERLOADED', `the task has ${MAX_OPEN_CALLS} open calls`);
}

async function sealedValues(change: TaskChange, handles: readonly ReservedHandle[]): Promise<Record<string, string>> {
  const sealed: Record<string, string> = {};
  for (const { grant, secret, version } of handles) {
    const value = version.startsWith('sha256:') ? await readSealed(change, grant) : undefined;
    if (value !== undefined) sealed[secret] = value;
  }
  return sealed;
}
