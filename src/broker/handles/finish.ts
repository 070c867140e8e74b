// The second half of a call: its outcome, the end of its handles, and their successors (H19, H20).
import { PhaselockError } from '../../core/errors.js';
import type { Reason } from '../../core/reasons.js';
import type { Outcome } from '../../evidence/events.js';
import type { Receipt } from '../../evidence/receipt.js';
import type { Handle } from '../../gen/phaselock/v1/common.js';
import type { TaskChange } from '../tasks/change.js';
import { obstacle } from '../tasks/snapshot.js';
import type { GrantState, OpenCall } from '../tasks/state.js';
import { chargeRule, findGrant, grantStatus, sealedGrant, sourceOf } from './grants.js';
import { endReservation, handleRecord, mintHandle } from './ledger.js';

/** How long a transition may have to wait for a result that no sidecar appends. */
const APPEND_WITHIN_MS = 10_000;
const ASK_AGAIN_MS = { unreached: 2000, undecided: 60_000 };

/** What is known of a call's outcome, and from whom. */
export interface Report {
  readonly outcome: Outcome;
  readonly cause?: Reason;
  readonly resultDigest?: string;
  /** The gateway's receipt. */
  readonly execution?: string;
  readonly captured?: Readonly<Record<string, string>>;
}

export interface Finished {
  /** Absent if the call was ended by someone else and the report adds nothing. */
  readonly receipt?: string;
  readonly handles: Handle[];
}

/** Records a call's outcome once, and once more if the first was UNKNOWN. `awaited` if a sidecar will append it. */
export async function finish(
  change: TaskChange,
  reserved: Receipt<'call.reserved'>,
  report: Report,
  awaited: boolean,
): Promise<Finished> {
  const { task } = change;
  const { reservation, operation, operationDigest, epoch } = reserved.event;
  const call = task.calls.find((open) => open.reservation === reservation && open.state !== 'ANSWERED');
  if (!call) return { handles: [] };
  const { outcome, captured = {}, ...evidence } = report;
  if (outcome === 'UNKNOWN' && call.endSeq !== undefined) {
    leaveUnknown(change, call, call.endSeq, report);
    return { receipt: await change.receiptAt(call.endSeq), handles: [] };
  }

  const current = epoch === task.epoch && !task.closure;
  // A captured credential may have replaced a grant since, under the same name.
  const isUsed = ({ record, version }: GrantState) =>
    reserved.event.handles.some((handle) => handle.grant === record.name && handle.version === version);
  const used = current ? task.grants.filter(isUsed) : [];
  if (outcome === 'NOT_EXECUTED') {
    for (const rule of call.rules) chargeRule(task, rule, -1);
    for (const grant of used) grant.usesLeft++;
  }
  const answered = outcome === 'SUCCEEDED' || outcome === 'FAILED';
  const { grants, handles } = answered && current ? await follow(change, used, captured, awaited) : NOTHING;

  const first = call.state === 'RESERVED';
  const receipt = change.record({
    type: first ? 'call.finished' : 'call.settled',
    reservation,
    operation,
    operationDigest,
    reserved: reserved.digest,
    outcome,
    ...evidence,
    grants: grants.map((grant) => grant.record),
    handles: handles.map(handleRecord),
  });
  for (const { digest, grant } of first ? reserved.event.handles : []) {
    const unspent = current && findGrant(task, grant)?.revoked === false ? 'ACTIVE' : 'REVOKED';
    const end = { reservation, operationDigest, receiptDigest: receipt.digest };
    await endReservation(change, digest, outcome === 'NOT_EXECUTED' ? unspent : 'CONSUMED', end);
  }

  if (outcome === 'UNKNOWN') leaveUnknown(change, call, receipt.event.seq, report);
  else if (answered) remember(change, call, receipt.event.seq, awaited && current);
  else forget(change, call);
  return { receipt: receipt.jws, handles };
}

const NOTHING: { grants: GrantState[]; handles: Handle[] } = { grants: [], handles: [] };

/** Makes grants of captured credentials, and a new handle for each of those and of the used grants that can take one. */
async function follow(
  change: TaskChange,
  used: readonly GrantState[],
  captured: Readonly<Record<string, string>>,
  awaited: boolean,
): Promise<typeof NOTHING> {
  const { task } = change;
  const grants: GrantState[] = [];
  const handles: Handle[] = [];
  try {
    const { policy, phase } = await change.phase();
    for (const [rule, sealed] of Object.entries(captured)) {
      const replaced = findGrant(task, rule);
      if (!phase.grants.includes(rule) || sourceOf(policy, rule)?.from !== 'capture' || replaced?.revoked) continue;
      const grant = sealedGrant(change, policy, rule, { name: rule, sealed });
      task.grants = [...task.grants.filter((other) => other !== replaced), grant];
      grants.push(grant);
    }
    for (const grant of awaited && !obstacle(change) ? [...used, ...grants] : []) {
      const live = task.grants.includes(grant) && grantStatus(change, grant) === 'ACTIVE';
      if (live) handles.push(await mintHandle(change, grant, policy, phase));
    }
  } catch (error) {
    // The tool has acted, so its outcome is recorded even if the policy has lapsed since or a captured value is unusable.
    if (!(error instanceof PhaselockError && error.isRefusal)) throw error;
  }
  return { grants, handles };
}

function forget({ task }: TaskChange, call: OpenCall): void {
  task.calls = task.calls.filter((other) => other !== call);
}

function remember(change: TaskChange, call: OpenCall, endSeq: number, awaited: boolean): void {
  const insert = 'INSERT INTO calls (session, call_digest, reserved_seq, end_seq) VALUES (?, ?, ?, ?)';
  change.sql.write(insert, change.task.session, call.callDigest, call.reservedSeq, endSeq);
  if (awaited) Object.assign(call, { state: 'ANSWERED', dueAt: change.now + APPEND_WITHIN_MS });
  else forget(change, call);
}

/** An UNKNOWN call stays open while it blocks something or the gateway has yet to be heard. */
function leaveUnknown(change: TaskChange, call: OpenCall, endSeq: number, { execution }: Report): void {
  if (execution && (call.safeToRepeat || change.task.closure)) return remember(change, call, endSeq, false);
  const dueAt = change.now + (execution ? ASK_AGAIN_MS.undecided : ASK_AGAIN_MS.unreached);
  Object.assign(call, { state: 'UNKNOWN', endSeq, dueAt, heard: call.heard || execution !== undefined });
}
