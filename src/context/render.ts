// An item as the model reads it.
import { Role, type Message } from '../gen/phaselock/v1/sidecar.js';
import { laneOf, type Item } from './item.js';
import type { Rules } from './rules.js';

const HELD_STUB = '[The call finished. Policy holds its result back.]';

type Content = Pick<Item, 'kind' | 'text'> & Partial<Item>;

/** An operation's status and headers come first where the body alone would not tell the model enough. */
function textOf({ kind, text, answers }: Content): string {
  if (kind === 'tool_result_temp') return HELD_STUB;
  const reply = answers?.reply;
  if (!reply?.status || (text && !answers?.isError && reply.headers.length === 0)) return text;
  const lines = [`HTTP ${reply.status}`, ...reply.headers.map(([name, value]) => `${name}: ${value}`)];
  return [...lines, ...(text ? ['', text] : [])].join('\n');
}

/** Whether the item has a place in the conversation, if only as a stub. */
export const isMessage = (item: Content): boolean => item.answers !== undefined || laneOf(item) === 'user_visible';

export function toMessage(item: Item): Message {
  return {
    itemId: item.id,
    role: item.answers ? Role.TOOL : item.kind === 'assistant_turn' ? Role.ASSISTANT : Role.USER,
    sourceKind: item.kind,
    text: textOf(item),
    attachments: (item.attachments ?? []).map(({ base64, ...rest }) => ({
      ...rest,
      data: Buffer.from(base64, 'base64'),
    })),
    toolCalls: item.calls ?? [],
    providerState: item.providerState ?? '',
    callId: item.answers?.call ?? '',
    isError: item.answers?.isError ?? false,
  };
}

/** The item's text outside `text`, which no edit may touch: providers need it back unchanged. */
export function fixedTexts({ calls = [], providerState, answers, attachments = [] }: Partial<Item>): string[] {
  const texts = [];
  for (const call of calls) texts.push(call.id, call.name, call.argumentsJson);
  if (providerState) texts.push(providerState);
  for (const [, value] of answers?.reply?.headers ?? []) texts.push(value);
  for (const { name } of attachments) texts.push(name);
  return texts;
}

/** How many tokens the item puts before the model. */
export async function countTokens(item: Content, { tokenizer, policy }: Rules): Promise<number> {
  if (!isMessage(item)) return 0;
  const { calls = [], providerState = '', attachments = [] } = item;
  const texts = [textOf(item), providerState];
  for (const call of calls) texts.push(call.name, call.argumentsJson);
  let tokens = attachments.length * (policy.context.attachments?.tokensEach ?? 0);
  for (const text of texts) if (text) tokens += await tokenizer.count(text);
  return tokens;
}

/** The same for an item that this tokenizer has counted, once only its text has been edited. */
export function countEdited(before: Item, after: Item, rules: Rules): Promise<number> {
  const onlyText = isMessage(after) && !after.calls && !after.providerState && !after.attachments;
  return onlyText ? rules.tokenizer.recount(textOf(before), before.tokens, textOf(after)) : countTokens(after, rules);
}

/** The bytes that the limit on one item counts. */
export function contentBytes(item: Pick<Item, 'text'> & Partial<Item>): number {
  let bytes = Buffer.byteLength(item.text);
  for (const text of fixedTexts(item)) bytes += Buffer.byteLength(text);
  for (const { base64 } of item.attachments ?? []) bytes += Buffer.byteLength(base64, 'base64');
  return bytes;
}
