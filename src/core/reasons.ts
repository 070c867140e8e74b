/** The gRPC status names that Phaselock answers with. */
export type StatusName =
  | 'INVALID_ARGUMENT'
  | 'UNAUTHENTICATED'
  | 'PERMISSION_DENIED'
  | 'NOT_FOUND'
  | 'ALREADY_EXISTS'
  | 'FAILED_PRECONDITION'
  | 'ABORTED'
  | 'RESOURCE_EXHAUSTED'
  | 'DATA_LOSS'
  | 'UNAVAILABLE'
  | 'DEADLINE_EXCEEDED'
  | 'CANCELLED'
  | 'INTERNAL';

export interface ReasonTraits {
  readonly control: 'FAIL' | 'INSUFFICIENT_DATA' | 'ERROR';
  readonly status: StatusName;
  /** Whether the same request can succeed later without anyone changing it. */
  readonly retryable: boolean;
}

const refused = (status: StatusName, retryable = false): ReasonTraits => ({ control: 'FAIL', status, retryable });
const lacking = (status: StatusName, retryable = false): ReasonTraits => ({
  control: 'INSUFFICIENT_DATA',
  status,
  retryable,
});
const fault = (status: StatusName, retryable = false): ReasonTraits => ({ control: 'ERROR', status, retryable });

/** The closed list of reasons. It is API: docs/reasons.md explains each one. */
export const REASONS = {
  INVALID_REQUEST: refused('INVALID_ARGUMENT'),
  LIMIT_EXCEEDED: refused('RESOURCE_EXHAUSTED'),
  IDENTITY_DENIED: refused('PERMISSION_DENIED'),
  TICKET_INVALID: refused('UNAUTHENTICATED'),
  TICKET_EXPIRED: refused('UNAUTHENTICATED'),

  POLICY_INVALID: refused('FAILED_PRECONDITION'),
  POLICY_EXPIRED: refused('FAILED_PRECONDITION'),
  POLICY_ROLLED_BACK: refused('FAILED_PRECONDITION'),
  POLICY_UNKNOWN: lacking('FAILED_PRECONDITION'),
  TOKENIZER_MISMATCH: refused('FAILED_PRECONDITION'),

  TASK_UNKNOWN: lacking('NOT_FOUND'),
  TASK_EXISTS: refused('ALREADY_EXISTS'),
  TASK_CLOSED: refused('FAILED_PRECONDITION'),
  TASK_QUARANTINED: refused('FAILED_PRECONDITION'),

  CONTEXT_MISSING: lacking('NOT_FOUND'),
  CONTEXT_EXPIRED: lacking('FAILED_PRECONDITION'),
  CONTEXT_UNRECEIPTED: lacking('FAILED_PRECONDITION'),
  CONTEXT_CORRUPT: fault('DATA_LOSS'),
  CONTEXT_WRONG_SCOPE: refused('DATA_LOSS'),
  CONTEXT_ROLLED_BACK: refused('DATA_LOSS'),
  CONTEXT_FULL: refused('RESOURCE_EXHAUSTED'),
  SOURCE_NOT_ALLOWED: refused('PERMISSION_DENIED'),
  EXPORT_STALE: refused('FAILED_PRECONDITION'),
  REVISION_CONFLICT: refused('ABORTED', true),

  TRANSITION_PENDING: refused('FAILED_PRECONDITION'),
  NO_TRANSITION: refused('FAILED_PRECONDITION'),
  EDGE_NOT_ALLOWED: refused('PERMISSION_DENIED'),
  EDGE_DENIED: refused('PERMISSION_DENIED'),
  APPROVAL_PENDING: lacking('FAILED_PRECONDITION', true),
  SUMMARY_REFUSED: refused('INVALID_ARGUMENT'),
  TOKEN_INVALID: refused('PERMISSION_DENIED'),
  TOKEN_EXPIRED: refused('FAILED_PRECONDITION'),
  TOKEN_STALE: refused('FAILED_PRECONDITION'),
  TOKEN_REPLAY: refused('FAILED_PRECONDITION'),
  SEQUENCE_STALE: refused('FAILED_PRECONDITION'),
  LEASE_EXPIRED: refused('FAILED_PRECONDITION'),
  LEASE_REVOKED: refused('FAILED_PRECONDITION'),
  BINDING_MISMATCH: refused('FAILED_PRECONDITION'),
  READBACK_MISMATCH: fault('DATA_LOSS'),
  TRANSITION_INTERRUPTED: fault('ABORTED'),

  GRANT_UNKNOWN: refused('NOT_FOUND'),
  GRANT_SPENT: refused('FAILED_PRECONDITION'),
  GRANT_EXPIRED: refused('FAILED_PRECONDITION'),
  GRANT_REVOKED: refused('FAILED_PRECONDITION'),
  SLOT_FILLED: refused('ALREADY_EXISTS'),
  HANDLE_UNKNOWN: refused('PERMISSION_DENIED'),
  HANDLE_REPLAYED: refused('PERMISSION_DENIED'),
  HANDLE_EXPIRED: refused('PERMISSION_DENIED'),
  HANDLE_REVOKED: refused('PERMISSION_DENIED'),
  HANDLE_MISBOUND: refused('PERMISSION_DENIED'),
  OPERATION_NOT_ALLOWED: refused('PERMISSION_DENIED'),
  ARGUMENTS_INVALID: refused('INVALID_ARGUMENT'),
  CALL_CONFLICT: refused('ALREADY_EXISTS'),
  CALL_IN_PROGRESS: lacking('ABORTED', true),
  OPERATION_BLOCKED: refused('FAILED_PRECONDITION'),
  OUTCOME_UNKNOWN: fault('ABORTED'),
  EGRESS_DENIED: refused('PERMISSION_DENIED'),
  SECRET_MISSING: lacking('FAILED_PRECONDITION'),

  EVIDENCE_FORKED: fault('DATA_LOSS'),
  RECEIPT_INVALID: fault('INTERNAL'),
  SECRET_UNAVAILABLE: fault('UNAVAILABLE', true),
  TOOL_UNAVAILABLE: fault('UNAVAILABLE', true),
  SIDECAR_UNAVAILABLE: fault('UNAVAILABLE', true),
  BROKER_UNAVAILABLE: fault('UNAVAILABLE', true),
  GATEWAY_UNAVAILABLE: fault('UNAVAILABLE', true),
  STORE_UNAVAILABLE: fault('UNAVAILABLE', true),
  CLOCK_BEHIND: fault('UNAVAILABLE', true),
  OVERLOADED: fault('RESOURCE_EXHAUSTED', true),
  DEADLINE_EXCEEDED: fault('DEADLINE_EXCEEDED', true),
  CANCELLED: fault('CANCELLED'),
  INTERNAL: fault('INTERNAL'),
} as const satisfies Record<string, ReasonTraits>;

export type Reason = keyof typeof REASONS;

export const isReason = (text: string): text is Reason => Object.hasOwn(REASONS, text);
