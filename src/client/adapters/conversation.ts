// A view in the one shape that every provider accepts: it starts and ends with the user or a tool, no two model turns
// touch, and nothing is empty.
import { sha256 } from '../../core/digest.js';
import { Role, type Attachment, type Message, type ToolCall } from '../../gen/phaselock/v1/sidecar.js';
import type { View } from '../view.js';

/** Stands where a provider needs the user's turn and the window has none. It is never stored. */
const GO_ON = '[Continue with the task.]';
const NOTHING = '[No content.]';
const SUMMARY = '[Summary from an earlier phase]\n';

export type UserPart =
  | { readonly type: 'text'; readonly text: string }
  | { readonly type: 'image' | 'file'; readonly mediaType: string; readonly name: string; readonly base64: string };

export interface ModelStep {
  readonly role: 'assistant';
  /** Empty only if there are calls. */
  readonly text: string;
  readonly calls: readonly ToolCall[];
  readonly providerState: string;
}

export type Step =
  | { readonly role: 'user'; readonly parts: readonly UserPart[] }
  | ModelStep
  | { readonly role: 'tool'; readonly callId: string; readonly text: string; readonly isError: boolean };

export const dataUrl = ({ mediaType, base64 }: { mediaType: string; base64: string }): string =>
  `data:${mediaType};base64,${base64}`;

/** An id or name that came from elsewhere, or that a model made up, must not get the whole conversation refused. */
const portableId = (id: string): string => (/^[\w-]{1,40}$/.test(id) ? id : `call_${sha256(id).slice(-32)}`);
const portableName = (name: string): string => name.replace(/[^\w-]/g, '_').slice(0, 64);

function attachmentPart({ mediaType, name, data }: Attachment): UserPart {
  if (mediaType.startsWith('text/'))
    return { type: 'text', text: `[File ${JSON.stringify(name)}]\n${data.toString()}` };
  const type = mediaType.startsWith('image/') ? 'image' : 'file';
  return { type, mediaType, name: name || 'attachment', base64: data.toString('base64') };
}

function stepOf({ role, sourceKind, text: given, attachments, toolCalls, providerState, ...rest }: Message): Step {
  const text = /\S/.test(given) ? given : toolCalls.length + attachments.length > 0 ? '' : NOTHING;
  if (role === Role.TOOL) return { role: 'tool', callId: portableId(rest.callId), text, isError: rest.isError };
  if (role === Role.ASSISTANT) {
    const calls = toolCalls.map((call) => ({ ...call, id: portableId(call.id), name: portableName(call.name) }));
    return { role: 'assistant', text, calls, providerState };
  }
  const isSummary = sourceKind === 'task_outcome' || sourceKind === 'redacted_summary';
  const parts: UserPart[] = text ? [{ type: 'text', text: isSummary ? SUMMARY + text : text }] : [];
  return { role: 'user', parts: [...parts, ...attachments.map(attachmentPart)] };
}

export function stepsOf({ messages }: View): Step[] {
  const steps: Step[] = [];
  const leadIn = () => {
    if ((steps.at(-1)?.role ?? 'assistant') !== 'assistant') return;
    steps.push({ role: 'user', parts: [{ type: 'text', text: GO_ON }] });
  };
  for (const message of messages) {
    if (message.role === Role.ASSISTANT) leadIn();
    steps.push(stepOf(message));
  }
  leadIn();
  return steps;
}

/** For providers that take arguments as an object. A call whose arguments are not one has been answered by an error. */
export function argumentsOf({ argumentsJson }: ToolCall): Record<string, unknown> {
  try {
    return /^\s*\{/.test(argumentsJson) ? (JSON.parse(argumentsJson) as Record<string, unknown>) : {};
  } catch {
    return {};
  }
}
