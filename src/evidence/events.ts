// A task's evidence: a hash chain of events, each the RFC 8785 payload of a JWS. A receipt is one such JWS.
// No event holds content, a handle, a token or a ticket.
import type { Reason } from '../core/reasons.js';
import type { CommitStatement, Disposition, ExportStatement, WriteStatement } from './statements.js';

export interface Envelope {
  readonly schema: 'phaselock.event.v1';
  readonly tenant: string;
  readonly task: string;
  readonly session: string;
  /** From 1. */
  readonly seq: number;
  /** The digest of the payload of the event before; empty for the first. */
  readonly prev: string;
  readonly time: number;
  /** The caller's SPIFFE ID, or `broker`. */
  readonly actor: string;
  /** Phase, epoch and policy as they stand after the event. */
  readonly phase: string;
  readonly epoch: number;
  readonly policy: string;
  readonly policyVersion: number;
}

export interface GrantRecord {
  readonly name: string;
  readonly rule: string;
  readonly secret: string;
  readonly audience: string;
  readonly operations: readonly string[];
  readonly uses: number;
  readonly usesPerTask: number;
  readonly expiresAt: number;
  /** For a demoted value: the item that it came from. */
  readonly sourceDigest?: string;
}

export interface HandleRecord {
  readonly digest: string;
  readonly grant: string;
  readonly audience: string;
  readonly expiresAt: number;
}

export interface ReservedHandle {
  readonly digest: string;
  readonly grant: string;
  readonly secret: string;
  /** For a secret from the manager, the version that the policy names; for a sealed one, the digest of the seal. */
  readonly version: string;
}

export type Outcome = 'SUCCEEDED' | 'FAILED' | 'UNKNOWN' | 'NOT_EXECUTED';

/** One check of a lease against the broker's database and clock. */
export interface LeaseCheck {
  readonly stage: string;
  readonly time: number;
  readonly state: 'ACTIVE' | 'EXPIRED' | 'REVOKED';
}

/** What every event of one attempt at a transition repeats. */
export interface LeaseRecord {
  readonly id: string;
  readonly tokenDigest: string;
  readonly sequence: number;
  readonly expiresAt: number;
}

interface Move {
  readonly from: string;
  readonly to: string;
  readonly reset: boolean;
  readonly reason: string;
}

interface Step {
  readonly lease: LeaseRecord;
  readonly checks: readonly LeaseCheck[];
}

export interface EventBodies {
  'task.opened': { principal: string; agent: string; expiresAt: number; grants: readonly GrantRecord[] };
  'ticket.issued': { agent: string; expiresAt: number };
  'context.written': { write: WriteStatement };
  /** `handleDispositions` completes the statement's dispositions. */
  'context.exported': {
    export: ExportStatement;
    handleDispositions: readonly Disposition[];
    handles: readonly HandleRecord[];
  };
  'handles.minted': { handles: readonly HandleRecord[] };
  'grant.filled': { grant: GrantRecord; handles: readonly HandleRecord[] };
  'grants.revoked': { grants: readonly string[]; handleCount: number };
  'call.reserved': {
    reservation: string;
    operation: string;
    audience: string;
    operationDigest: string;
    /** The gateway starts no call at or after this time. */
    notAfter: number;
    handles: readonly ReservedHandle[];
  };
  /** One per reservation, except that an UNKNOWN outcome may be followed by one `call.settled`. */
  'call.finished': CallEnd;
  'call.settled': CallEnd;
  /** The task is frozen from here, whether it waits for approval or for calls in flight. */
  'transition.requested': Move & { needsApproval: boolean };
  'transition.decided': Move & { approved: boolean };
  'transition.issued': Move & { tokenDigest: string; sequence: number; revision: number; expiresAt: number };
  'transition.cancelled': Move & { leaseRevoked: boolean };
  'transition.begun': Move &
    Step & { principal: string; revision: number; head: string; nextItemId: number; nextPolicy: string };
  'transition.prepared': Step & { outputDigest: string; constraintDigest: string; grants: readonly GrantRecord[] };
  'transition.committed': Step & { revision: number; digest: string };
  'transition.passed': Move &
    Step & { commit: CommitStatement; grants: readonly GrantRecord[]; revokedHandles: number };
  /** With `committed`, the task is quarantined. Without, `revokedGrants` lists the pending ones, last made first. */
  'transition.failed': Step & {
    cause: Reason;
    committed: boolean;
    committedRevision?: number;
    revokedGrants: readonly string[];
  };
  /** A fresh lease for a quarantined transition. */
  'transition.reconciled': Step;
  'task.closed': {
    cause: 'agent' | 'orchestrator' | 'expired' | 'restored';
    revision: number;
    revokedHandles: number;
    suppressedRefusals: number;
  };
  /** `accounted` is false if a context that should have been there was gone before it could be deleted. */
  'context.deleted': { accounted: boolean; residual: number };
  /** `suppressed` counts the refusals since the last such event that were over the rate and not recorded singly. */
  'request.refused': { call: string; cause: Reason; suppressed: number };
}

interface CallEnd {
  reservation: string;
  operation: string;
  operationDigest: string;
  /** The digest of the `call.reserved` event. */
  reserved: string;
  outcome: Outcome;
  /** Why the outcome is UNKNOWN or NOT_EXECUTED. */
  cause?: Reason;
  resultDigest?: string;
  /** The gateway's receipt. Absent if the gateway was not reached, or if the orchestrator settled the call. */
  execution?: string;
  /** Grants made from captured credentials, and the successor handles. */
  grants: readonly GrantRecord[];
  handles: readonly HandleRecord[];
}

export type EventType = keyof EventBodies;
export type EventBody<Type extends EventType = EventType> = {
  [T in Type]: { readonly type: T } & Readonly<EventBodies[T]>;
}[Type];
export type Event<Type extends EventType = EventType> = Envelope & EventBody<Type>;
