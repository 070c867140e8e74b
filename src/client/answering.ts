// Gives each of a model's calls a result, so that its exchange can be exported.
import { hasReason, messageOf } from '../core/errors.js';
import type { LocalResult, ToolCall } from '../gen/phaselock/v1/sidecar.js';
import { CALL_REFUSALS, invoke, type Invoker } from './invoking.js';
import type { LocalTool, LocalTools } from './tools.js';

export type Answer = Omit<LocalResult, 'exportId'>;

export const errorAnswer = (callId: string, text: string): Answer => ({ callId, text, isError: true });

async function runLocal(tool: LocalTool, call: ToolCall, signal: AbortSignal | undefined): Promise<Answer> {
  try {
    const args: unknown = JSON.parse(call.argumentsJson || '{}');
    if (typeof args !== 'object' || !args || Array.isArray(args))
      throw new Error('the arguments must be a JSON object');
    const result = await tool.run(args as Record<string, unknown>, { callId: call.id, signal });
    const text = typeof result === 'string' ? result : JSON.stringify(result ?? null);
    return { callId: call.id, text, isError: false };
  } catch (error) {
    return errorAnswer(call.id, `The tool failed: ${messageOf(error)}`);
  }
}

/**
 * Returns what the agent has to append: nothing if the sidecar has appended the result. Throws if the task itself is
 * in trouble, and the call then stays open to be resumed.
 */
export async function answer(
  invoker: Invoker,
  localTools: LocalTools,
  call: ToolCall,
  mayHaveRun: boolean,
): Promise<Answer | undefined> {
  const local = invoker.view.localTools.includes(call.name) ? localTools.get(call.name) : undefined;
  if (local && mayHaveRun && !local.safeToRepeat) {
    return errorAnswer(call.id, 'OUTCOME_UNKNOWN: the agent was interrupted, and this call may or may not have run.');
  }
  if (local) return runLocal(local, call, invoker.signal);
  try {
    await invoke(invoker, call);
    return undefined;
  } catch (error) {
    if (!hasReason(error, ...CALL_REFUSALS, 'CALL_CONFLICT', 'OUTCOME_UNKNOWN')) throw error;
    return errorAnswer(call.id, `${error.reason}: ${error.message}`);
  }
}
