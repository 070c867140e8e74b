import { fail, PhaselockError, quote } from '../../core/errors.js';
import type { TaskState } from './state.js';

/** A task as read at one moment of the broker's clock. */
export interface Snapshot {
  readonly task: TaskState;
  readonly now: number;
  readonly newestPolicy: string;
  readonly minimumPolicyVersion: number;
  readonly maxEvidenceBytes: number;
}

export const isClosed = ({ task, now }: Snapshot): boolean => task.closure !== undefined || now >= task.expiresAt;

const closed = () => new PhaselockError('TASK_CLOSED', 'the task is closed or has reached the end of its lifetime');

export const quarantined = () =>
  new PhaselockError(
    'TASK_QUARANTINED',
    'a transition may have been committed but did not pass; the orchestrator must reconcile or reset the task',
  );

export const contextExpired = () =>
  new PhaselockError('CONTEXT_EXPIRED', 'the context has outlived its lifetime; the orchestrator can reset it');

export const isEvidenceFull = ({ task, maxEvidenceBytes }: Snapshot): boolean => task.evidenceBytes >= maxEvidenceBytes;

export const evidenceFull = ({ maxEvidenceBytes }: Snapshot) =>
  new PhaselockError('LIMIT_EXCEEDED', `the task has written its ${maxEvidenceBytes} bytes of evidence; close it`);

export function assertOpen(snapshot: Snapshot): void {
  if (isClosed(snapshot)) throw closed();
}

/** Why the task cannot append, export, mint or invoke now, if it cannot. */
export function obstacle(snapshot: Snapshot): PhaselockError | undefined {
  const { task, now, minimumPolicyVersion } = snapshot;
  if (isClosed(snapshot)) return closed();
  if (task.pending?.stage === 'QUARANTINED') return quarantined();
  if (task.pending) {
    const what = task.pending.reset ? 'a reset' : `a transition to ${quote(task.pending.to)}`;
    return new PhaselockError('TRANSITION_PENDING', `${what} is pending; it must pass or be cancelled first`);
  }
  if (isEvidenceFull(snapshot)) return evidenceFull(snapshot);
  if (now >= task.contextExpiresAt) return contextExpired();
  if (task.policyVersion < minimumPolicyVersion) {
    const versions = `version ${task.policyVersion} is below the minimum, ${minimumPolicyVersion}`;
    return new PhaselockError('POLICY_ROLLED_BACK', `policy ${versions}; a transition or reset moves the task on`);
  }
  return undefined;
}

export function assertWorkable(snapshot: Snapshot): void {
  const error = obstacle(snapshot);
  if (error) throw error;
}

export const unknownTask = (): never => fail('TASK_UNKNOWN', 'there is no such task');
