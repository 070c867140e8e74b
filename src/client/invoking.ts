// One call to an operation: finding its handles, and sending it again only where that cannot run it twice.
import { fail, hasReason, PhaselockError } from '../core/errors.js';
import type { Reason } from '../core/reasons.js';
import type { Handle } from '../gen/phaselock/v1/common.js';
import type { InvokeResponse, ToolCall } from '../gen/phaselock/v1/sidecar.js';
import type { Handles } from './handles.js';
import { retrying, type Deadlines, type SidecarCalls } from './sidecar.js';
import { resolveCall } from './tools.js';
import type { View } from './view.js';

export interface Invoker {
  readonly raw: SidecarCalls;
  readonly deadlines: Deadlines;
  readonly handles: Handles;
  readonly view: View;
  readonly signal: AbortSignal | undefined;
}

const BAD_HANDLE: Reason[] = [
  'HANDLE_UNKNOWN',
  'HANDLE_REPLAYED',
  'HANDLE_EXPIRED',
  'HANDLE_REVOKED',
  'HANDLE_MISBOUND',
];
const DEAD_GRANT: Reason[] = ['GRANT_UNKNOWN', 'GRANT_SPENT', 'GRANT_EXPIRED'];

/** What stops one call before its tool is reached, and leaves the task able to go on. */
export const CALL_REFUSALS: readonly Reason[] = [
  ...DEAD_GRANT,
  'INVALID_REQUEST',
  'LIMIT_EXCEEDED',
  'OPERATION_NOT_ALLOWED',
  'OPERATION_BLOCKED',
  'ARGUMENTS_INVALID',
  'EGRESS_DENIED',
  'SECRET_MISSING',
  'SECRET_UNAVAILABLE',
  'TOOL_UNAVAILABLE',
];

export async function invoke(invoker: Invoker, call: ToolCall): Promise<InvokeResponse> {
  let resolved: ReturnType<typeof resolveCall>;
  try {
    resolved = resolveCall(invoker.view, call);
  } catch (error) {
    // It may have run when there was no grant to choose, and a model that is told otherwise would make it again.
    return send(invoker, call, [Promise.reject(error as Error)]);
  }
  const { grants, argumentsJson } = resolved;
  const attempt = (find: (grant: string) => Handle | Promise<Handle>) =>
    send(
      invoker,
      { ...call, argumentsJson },
      grants.map(async (grant) => find(grant)),
    );
  try {
    return await attempt((grant) => invoker.handles.lend(grant) ?? mint(invoker, grant));
  } catch (error) {
    if (!hasReason(error, ...BAD_HANDLE)) throw error;
    return attempt((grant) => mint(invoker, grant));
  }
}

async function mint({ raw, deadlines, view, signal }: Invoker, grant: string): Promise<Handle> {
  const attempt = () => raw.mint({ grant }, { signal });
  const { handles, epoch } = await retrying(attempt, () => deadlines.retryMs, signal);
  // A later epoch may have a grant of the same name, which is not for a call that was made in this one.
  if (epoch !== view.epoch) fail('EXPORT_STALE', 'the task has moved to another epoch since the call was made');
  return handles[0] ?? fail('INTERNAL', 'no handle was minted');
}

/**
 * A call is sent even if its grant is spent, unclear or missing. If it has run before, its id fetches the recorded
 * result; if not, the refusal is in the evidence.
 */
async function send(invoker: Invoker, call: ToolCall, wanted: Promise<Handle>[]): Promise<InvokeResponse> {
  const { raw, deadlines, handles, signal } = invoker;
  const found = await Promise.allSettled(wanted);
  const held = found.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
  const lacks = found.flatMap((result) => (result.status === 'rejected' ? [result.reason as unknown] : []));
  const fault = lacks.find((error) => !hasReason(error, ...DEAD_GRANT, 'LIMIT_EXCEEDED', 'ARGUMENTS_INVALID'));
  if (fault) {
    handles.settle(held, true);
    throw fault;
  }

  const request = {
    operation: call.name,
    argumentsJson: call.argumentsJson,
    callId: call.id,
    handles: held.map(({ handle }) => handle),
  };
  const patience = ({ reason }: PhaselockError) =>
    reason === 'CALL_IN_PROGRESS' ? deadlines.longTimeoutMs : reason === 'TOOL_UNAVAILABLE' ? 0 : deadlines.retryMs;
  try {
    const attempt = () => raw.invoke(request, { timeoutMs: deadlines.longTimeoutMs, signal });
    const response = await retrying(attempt, patience, signal);
    handles.settle(held, false);
    handles.add(response.handles);
    return response;
  } catch (error) {
    handles.settle(held, hasReason(error, ...CALL_REFUSALS));
    throw hasReason(error, 'INVALID_REQUEST') ? (lacks[0] ?? error) : error;
  }
}
