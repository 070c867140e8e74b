// Everything that the broker decides on for one task. It is stored as one JSON value under one row lock, so a decision
// costs one read and one write. A change to these types needs a migration.
import type { Reason } from '../../core/reasons.js';
import type { GrantRecord, LeaseRecord } from '../../evidence/events.js';
import type { CommitStatement } from '../../evidence/statements.js';
import type { TransitionEffect } from '../../gen/phaselock/v1/common.js';

export interface TaskState {
  readonly tenant: string;
  readonly task: string;
  readonly session: string;
  readonly principal: string;
  readonly agent: string;
  readonly openedAt: number;
  readonly expiresAt: number;

  phase: string;
  epoch: number;
  policy: string;
  policyVersion: number;
  /** Absent once the task is closed. */
  key?: WrappedKey;

  head: Head;
  /** The id of the store that holds the context; empty until something is written. */
  store: string;
  contextExpiresAt: number;

  grants: GrantState[];
  /** Uses charged in the whole task, by grant rule. */
  used: [rule: string, uses: number][];
  /**
   * The rules of revoked grants, or `*`, with the event of the last revocation. They give no more uses until a reset that
   * is asked for after it, so that an agent cannot outrun a revocation by changing phase.
   */
  bar?: { readonly rules: readonly string[]; readonly seq: number };
  calls: OpenCall[];

  /** Of the last token issued. */
  sequence: number;
  pending?: Pending;
  /** The last attempt that consumed a token, with the event of its latest step. */
  attempt?: { readonly id: string; readonly tokenDigest: string; seq: number };
  /** The agent may not ask for this edge again until the context has changed. */
  denial?: { readonly to: string; readonly revision: number; readonly reason: string };

  /** The end of the evidence chain. */
  chain: { seq: number; digest: string };
  evidenceBytes: number;
  refusals: { windowStart: number; recorded: number; suppressed: number };
  closure?: Closure;
}

export interface WrappedKey {
  readonly keyId: string;
  readonly box: string;
}

export interface Head {
  readonly revision: number;
  readonly digest: string;
  readonly nextItemId: number;
  readonly items: number;
}

export interface GrantState {
  readonly record: GrantRecord;
  /** The version that the policy names, or the digest of the sealed value. */
  readonly version: string;
  readonly sealed: boolean;
  usesLeft: number;
  revoked: boolean;
}

export interface OpenCall {
  readonly reservation: string;
  readonly callDigest: string;
  readonly operation: string;
  readonly safeToRepeat: boolean;
  readonly reservedSeq: number;
  /** The rules that it was charged to. */
  readonly rules: readonly string[];
  /** ANSWERED calls stay until their result is appended, since a transition waits for that too. */
  state: 'RESERVED' | 'UNKNOWN' | 'ANSWERED';
  /** When the sweep should look at it. */
  dueAt: number;
  /** Whether more than one request has taken it to the gateway. */
  repeated: boolean;
  /** The `call.finished` event of an UNKNOWN call. */
  endSeq?: number;
  /** Whether the gateway itself has called it UNKNOWN, after which it will not start it. */
  heard?: boolean;
}

export type Stage =
  | 'AWAITING_APPROVAL'
  | 'APPROVED'
  | 'DRAINING'
  | 'ISSUED'
  | 'LEASED'
  | 'PREPARED'
  | 'COMMITTED'
  | 'FAILED'
  | 'QUARANTINED'
  | 'RECONCILING';

export interface Pending {
  /** The number of its `transition.requested` event. */
  readonly id: number;
  stage: Stage;
  readonly to: string;
  readonly reset: boolean;
  readonly reason: string;
  /** Who gets the token. */
  readonly holder: 'agent' | 'orchestrator';
  readonly policy: string;
  readonly drainUntil: number;
  /** A reset that replaced an attempt which may have committed. Nothing but another reset can replace it. */
  readonly irrevocable: boolean;
  readonly request?: EdgeRequest;
  token?: { readonly digest: string; readonly sequence: number; readonly revision: number; readonly expiresAt: number };
  lease?: LeaseRecord;
  /** The store that the attempt writes to. A reset may move the context to another one. */
  store?: string;
  /** From Begin until Prepare, so that the sidecar can encrypt while it waits for that. */
  nextKey?: WrappedKey;
  /** The orchestrator has revoked the lease. */
  cancelled?: boolean;
  /** From Prepare on. While it exists, the store may hold the next epoch. */
  next?: NextEpoch;
  failure?: Reason;
}

/** What the agent asked for, and what an approval covers. */
export interface EdgeRequest {
  readonly revision: number;
  readonly effect: TransitionEffect;
  /** Encrypted under the epoch's key, in base64. */
  readonly summary: string;
  approvedUntil?: number;
}

export interface NextEpoch {
  readonly key: WrappedKey;
  /** For demoted values. No handle can be made under them yet. */
  readonly grants: GrantState[];
  readonly outputDigest: string;
  readonly constraintDigest: string;
  /** Of the lease that the store checked. */
  readonly leaseExpiresAt: number;
  /** Once set, the attempt can only pass or be quarantined. */
  committed: boolean;
  commit?: CommitStatement;
}

export interface Closure {
  readonly at: number;
  /** Whether a sidecar saw the context before deleting it. */
  found: boolean;
  /** The `context.deleted` event. */
  deletedSeq?: number;
}

/** The stages in which a sidecar is at work on the store, or may have died at it. */
export const isLeased = (pending: Pending | undefined): pending is Pending & { lease: LeaseRecord } =>
  pending?.lease !== undefined && pending.stage !== 'FAILED' && pending.stage !== 'QUARANTINED';

/** The store whose sidecars have work to do for the task. */
export const storeOf = ({ pending, store }: TaskState): string => (isLeased(pending) && pending.store) || store;

/** When the broker's sweep must look at the task, if ever. */
export function dueAt(task: TaskState, now: number): number | undefined {
  const times = task.calls.map((call) => call.dueAt);
  if (!task.closure) times.push(task.expiresAt);
  else if (choreAt(task, now) !== undefined) times.push(deletionDeadline(task, task.closure));
  return times.length > 0 ? Math.min(...times) : undefined;
}

const DELETION_GRACE_MS = 10 * 60_000;

/** By then the store has let the context expire, so no sidecar is asked to delete it any more. */
const deletionDeadline = (task: TaskState, closure: Closure): number =>
  Math.max(task.contextExpiresAt, closure.at) + DELETION_GRACE_MS;

/** From when a sidecar should settle or delete on its own, if at all. */
export function choreAt(task: TaskState, now: number): number | undefined {
  const { closure, pending } = task;
  if (closure) return closure.deletedSeq === undefined && now < deletionDeadline(task, closure) ? 0 : undefined;
  if (!isLeased(pending)) return undefined;
  return pending.cancelled || pending.stage === 'RECONCILING' ? 0 : pending.lease.expiresAt;
}
