import { fail } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import { readClock } from '../../database/clock.js';
import type { Transaction } from '../../database/database.js';
import type { Event, EventBody, EventType } from '../../evidence/events.js';
import { signEvent, type Receipt } from '../../evidence/receipt.js';
import type { VerifiedPolicy } from '../../policy/bundle.js';
import type { Phase } from '../../policy/policy.js';
import type { Policies } from '../policies.js';
import { unwrapContextKey } from './context-key.js';
import type { Snapshot } from './snapshot.js';
import type { TaskState } from './state.js';

/** One transaction on one locked task. Whatever is done to `task` is saved with the events that it records. */
export class TaskChange implements Snapshot {
  readonly task: TaskState;
  readonly newestPolicy: string;
  readonly minimumPolicyVersion: number;
  readonly maxEvidenceBytes: number;
  readonly recorded: Event[] = [];
  now: number;

  constructor(
    snapshot: Snapshot,
    readonly actor: string,
    readonly sql: Transaction,
    readonly keys: KeyRing,
    private readonly policies: Policies,
  ) {
    this.task = snapshot.task;
    this.now = snapshot.now;
    this.newestPolicy = snapshot.newestPolicy;
    this.minimumPolicyVersion = snapshot.minimumPolicyVersion;
    this.maxEvidenceBytes = snapshot.maxEvidenceBytes;
  }

  /** Adds an event to the task's chain. Its receipt must not be released before the transaction has committed. */
  record<Type extends EventType>(body: EventBody<Type>): Receipt<Type> {
    const { tenant, task, session, phase, epoch, policy, policyVersion, chain } = this.task;
    const seq = chain.seq + 1;
    const event: Event<Type> = {
      schema: 'phaselock.event.v1',
      tenant,
      task,
      session,
      seq,
      prev: chain.digest,
      time: this.now,
      actor: this.actor,
      phase,
      epoch,
      policy,
      policyVersion,
      ...body,
    };
    const receipt = signEvent(event, this.keys);
    this.sql.write('INSERT INTO evidence (session, seq, jws) VALUES (?, ?, ?)', session, seq, receipt.jws);
    this.task.chain = { seq, digest: receipt.digest };
    this.task.evidenceBytes += receipt.jws.length;
    this.recorded.push(event as unknown as Event);
    return receipt;
  }

  /** An earlier event of this task, as a JWS. */
  async receiptAt(seq: number): Promise<string> {
    const sql = 'SELECT jws FROM evidence WHERE session = ? AND seq = ?';
    const [row] = await this.sql.query<{ jws: string }>(sql, this.task.session, seq);
    return row?.jws ?? fail('INTERNAL', `event ${seq} is missing from the evidence`);
  }

  async readClock(): Promise<number> {
    return (this.now = await readClock(this.sql));
  }

  /** The pinned policy, or another one, checked for this tenant and time. */
  policy(digest = this.task.policy): Promise<VerifiedPolicy> {
    return this.policies.get(this.sql, { digest, tenant: this.task.tenant, now: this.now });
  }

  async phase(): Promise<{ policy: VerifiedPolicy; phase: Phase }> {
    const policy = await this.policy();
    return { policy, phase: policy.phases[this.task.phase] ?? fail('INTERNAL', 'the pinned policy lacks the phase') };
  }

  contextKey(): Buffer {
    const wrapped = this.task.key ?? fail('TASK_CLOSED', 'the task is closed');
    return unwrapContextKey(this.keys, this.task.session, wrapped);
  }
}
