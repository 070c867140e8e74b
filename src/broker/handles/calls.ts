import { fail, hasReason, quote, toPhaselockError } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import { resultDigest, verifyExecution } from '../../evidence/execution.js';
import type { CallRequest, CallResponse } from '../../gen/phaselock/v1/authority.js';
import { Outcome, type ToolReply } from '../../gen/phaselock/v1/common.js';
import type { Execution, GatewayServiceDefinition } from '../../gen/phaselock/v1/gateway.js';
import { wasNeverSent, type Client } from '../../rpc/client.js';
import type { Policies } from '../policies.js';
import type { TaskChange } from '../tasks/change.js';
import { brokerAccess, type Access, type Tasks } from '../tasks/tasks.js';
import { standingOf } from '../tasks/views.js';
import { finish, type Report } from './finish.js';
import { callKeyOf, reserve, reservedAt, type Reservation } from './reserve.js';

export type GatewayClient = Client<GatewayServiceDefinition>;

interface Answer {
  readonly report: Report;
  readonly detail?: string;
  readonly reply?: ToolReply;
}

/** Takes calls from their reservation, through the gateway, to their recorded outcome. */
export class Calls {
  constructor(
    private readonly tasks: Tasks,
    private readonly policies: Policies,
    private readonly gateway: GatewayClient,
    private readonly trusted: KeyRing,
  ) {}

  async call(access: Access, request: CallRequest): Promise<CallResponse> {
    const reservation = await this.tasks.change(access, (change) => reserve(change, request));
    const { report, detail, reply } = await this.#ask(reservation, request.argumentsJson);

    // The tool may have acted, so neither a ticket that has expired since nor the tenant's rate stops the record.
    const { actor, call, key } = access;
    const { receipt, handles, standing } = await this.tasks.change({ actor, call, key }, async (change) => {
      const { reservation: id } = reservation.receipt.event;
      // That this request never reached the gateway proves nothing if another one took the same reservation there.
      const alone = change.task.calls.some((open) => open.reservation === id && !open.repeated);
      if (!alone && report.outcome === 'NOT_EXECUTED' && !report.execution) {
        fail('GATEWAY_UNAVAILABLE', 'the gateway cannot be reached; repeat the call with the same id');
      }
      const { receipt, handles } = await finish(change, reservation.receipt, report, true);
      return { receipt, handles, standing: standingOf(change) };
    });

    if (report.outcome === 'NOT_EXECUTED') {
      fail(report.cause ?? 'INTERNAL', `the tool was not called and nothing was spent: ${detail}`);
    }
    if (report.outcome === 'UNKNOWN') {
      fail(
        'OUTCOME_UNKNOWN',
        `the tool may have acted on reservation ${reservation.receipt.event.reservation}: ${detail}`,
      );
    }
    const ended = receipt ?? reservation.end ?? fail('CALL_IN_PROGRESS', 'another request has just ended this call');
    const sameEpoch = standing.task?.epoch === request.epoch && standing.task.state !== 'CLOSED';
    return { receipt: ended, reply: sameEpoch ? reply : undefined, handles, standing };
  }

  /** Asks the gateway about the task's calls that are overdue, and records what it knows. */
  async recover(session: string): Promise<void> {
    const access = brokerAccess(session);
    for (const reservation of await this.tasks.change(access, takeOverdue)) {
      const { report } = await this.#ask(reservation, '');
      await this.tasks.change(access, (change) => finish(change, reservation.receipt, report, false));
    }
  }

  async #ask(reservation: Reservation, argumentsJson: string): Promise<Answer> {
    try {
      return this.#verify(reservation, await this.#send(reservation, argumentsJson));
    } catch (error) {
      if (reservation.end || (reservation.run && hasReason(error, 'CALL_IN_PROGRESS'))) throw error;
      const { reason, message } = toPhaselockError(error);
      const outcome = reservation.run && wasNeverSent(error) ? 'NOT_EXECUTED' : 'UNKNOWN';
      return { report: { outcome, cause: reason }, detail: message };
    }
  }

  async #send({ receipt, callKey, run }: Reservation, argumentsJson: string): Promise<Execution | undefined> {
    const query = { reservationReceipt: receipt.jws, callKey };
    if (!run) return (await this.gateway.queryReservation(query)).execution;
    const execute = async (policyBundle: string) => {
      const request = { argumentsJson, sealed: run.sealed, policyBundle, ...query };
      return (await this.gateway.execute(request, { timeoutMs: run.timeoutMs })).execution;
    };
    try {
      return await execute('');
    } catch (error) {
      if (!hasReason(error, 'POLICY_UNKNOWN')) throw error;
    }
    // The first request may have reached a second gateway too, so a failure from here on never proves "not sent".
    return execute(await this.policies.bundle(receipt.event.policy)).catch((cause: unknown) => {
      const { reason, message } = toPhaselockError(cause);
      return fail(reason, message, cause);
    });
  }

  #verify({ receipt: { event }, callKey }: Reservation, execution: Execution | undefined): Answer {
    const { receipt, reply, captured } = execution ?? fail('RECEIPT_INVALID', 'the gateway gave no receipt');
    const statement = verifyExecution(receipt, this.trusted);
    if (statement.reservation !== event.reservation || statement.operationDigest !== event.operationDigest) {
      fail('RECEIPT_INVALID', "the gateway's receipt is for another call");
    }
    if (reply && resultDigest(callKey, reply) !== statement.resultDigest) {
      fail('RECEIPT_INVALID', "the gateway's reply does not match its receipt");
    }
    const { outcome, cause, detail } = statement;
    return {
      report: { outcome, cause, resultDigest: statement.resultDigest, execution: receipt, captured },
      detail,
      reply,
    };
  }
}

/** Long enough for this replica to ask the gateway before another one does. */
const CLAIM_MS = 30_000;

async function takeOverdue(change: TaskChange): Promise<Reservation[]> {
  const { task, now } = change;
  task.calls = task.calls.filter((call) => call.state !== 'ANSWERED' || call.dueAt > now);
  const overdue: Reservation[] = [];
  for (const call of task.calls.filter(({ dueAt }) => dueAt <= now)) {
    // A RESERVED call stays overdue, because that is what blocks its operation.
    if (call.state === 'UNKNOWN') call.dueAt = now + CLAIM_MS;
    const receipt = await reservedAt(change, call.reservedSeq);
    overdue.push({ receipt, callKey: callKeyOf(change, receipt.event) });
  }
  return overdue;
}

const SETTLEMENTS: Partial<Record<Outcome, Report['outcome']>> = {
  [Outcome.SUCCEEDED]: 'SUCCEEDED',
  [Outcome.FAILED]: 'FAILED',
  [Outcome.NOT_EXECUTED]: 'NOT_EXECUTED',
};

/** Takes the orchestrator's word for a call whose outcome Phaselock cannot know. */
export async function settleCall(change: TaskChange, reservation: string, stated: Outcome): Promise<void> {
  const outcome =
    SETTLEMENTS[stated] ?? fail('INVALID_REQUEST', 'the outcome must be SUCCEEDED, FAILED or NOT_EXECUTED');
  const call = change.task.calls.find((open) => open.reservation === reservation && open.state !== 'ANSWERED');
  if (!call) fail('INVALID_REQUEST', `the task has no open call with reservation ${quote(reservation)}`);
  if (call.state === 'RESERVED') fail('CALL_IN_PROGRESS', 'the call may still be running');
  const reserved = await reservedAt(change, call.reservedSeq);
  // The tool's records show nothing yet of a call that is still on its way, and a refund would let the grant be overspent.
  if (outcome === 'NOT_EXECUTED' && !call.heard && change.now < reserved.event.notAfter) {
    fail('CALL_IN_PROGRESS', `the gateway may still start the call for ${reserved.event.notAfter - change.now} ms`);
  }
  await finish(change, reserved, { outcome }, false);
}
