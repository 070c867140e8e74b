import { fail } from '../core/errors.js';
import type { ExportResponse, Message, ToolCall } from '../gen/phaselock/v1/sidecar.js';
import { toolsOf, type LocalTools, type ToolDefinition } from './tools.js';

/** All that the model may see now, and the account of what it may not. It holds no handle. */
export interface View extends Readonly<Omit<ExportResponse, 'handles' | 'unchangedItemIds' | 'messages'>> {
  /** The whole conversation, oldest first. Later views share these objects. */
  readonly messages: readonly Message[];
  /** This phase's operations and local tools, for the model. */
  readonly tools: readonly ToolDefinition[];
}

/** What the model answered. */
export interface Turn {
  readonly text?: string;
  readonly toolCalls?: readonly ToolCall[];
  /** What the provider needs back unchanged, such as reasoning blocks. */
  readonly providerState?: string;
}

/** Asks a model for its next turn. The adapters make these. */
export type Model = (view: View, options: { readonly signal?: AbortSignal }) => Promise<Turn>;

/** `since` is the view that the request named, from which the unchanged messages come. */
export function viewOf(response: ExportResponse, since: View | undefined, localTools: LocalTools): View {
  const { handles: _handles, unchangedItemIds, messages, ...rest } = response;
  const held = new Map(since?.messages.map((message) => [message.itemId, message]));
  const unchanged = unchangedItemIds.map(
    (id) => held.get(id) ?? fail('INTERNAL', `the export leaves out item ${id}, which the client does not hold`),
  );
  return { messages: [...unchanged, ...messages], tools: toolsOf(response, localTools), ...rest };
}
