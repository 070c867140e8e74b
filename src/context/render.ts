// An item as the model reads it.
import { Role, type Message } from '../gen/phaselock/v1/sidecar.js';
import type { Tokenizer } from '../policy/tokenizer.js';
import { laneOf, type Item } from './item.js';
import type { Rules } from './rules.js';

const HELD_STUB = '[The call finished. Policy holds its result back.]';

type Content = Omit<Item, 'tokens'>;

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
export const fixedTexts = ({ calls = [], providerState, answers, attachments = [] }: Partial<Item>): string[] => [
  ...calls.flatMap((call) => [call.id, call.name, call.argumentsJson]),
  ...(providerState ? [providerState] : []),
  ...(answers?.reply?.headers.map(([, value]) => value) ?? []),
  ...attachments.map((attachment) => attachment.name),
];

async function countAll(tokenizer: Tokenizer, texts: readonly string[]): Promise<number> {
  let total = 0;
  for (const text of texts) if (text) total += await tokenizer.count(text);
  return total;
}

/** The item with the count of the tokens that it puts before the model. */
export async function counted(item: Content, { tokenizer, policy }: Rules): Promise<Item> {
  if (!isMessage(item)) return { ...item, tokens: 0 };
  const { calls = [], providerState = '', attachments = [] } = item;
  const texts = [textOf(item), providerState, ...calls.flatMap((call) => [call.name, call.argumentsJson])];
  const attached = attachments.length * (policy.context.attachments?.tokensEach ?? 0);
  return { ...item, tokens: attached + (await countAll(tokenizer, texts)) };
}

/** The bytes that the limit on one item counts. */
export const contentBytes = (item: Pick<Item, 'text'> & Partial<Item>): number =>
  [item.text, ...fixedTexts(item)].reduce(
    (total, text) => total + Buffer.byteLength(text),
    (item.attachments ?? []).reduce((total, { base64 }) => total + Buffer.byteLength(base64, 'base64'), 0),
  );
