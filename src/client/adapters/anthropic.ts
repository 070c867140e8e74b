// `phaselock/anthropic`. It uses the SDK's types alone.
import type Anthropic from '@anthropic-ai/sdk';
import { fail, quote } from '../../core/errors.js';
import { locate } from '../../core/json-text.js';
import type { Model, Turn, View } from '../view.js';
import { argumentsOf, stepsOf, type Step, type UserPart } from './conversation.js';
import { piecesOf, turnOf, type Piece } from './pieces.js';

const PROVIDER = 'anthropic';
const IMAGE_TYPES = ['image/jpeg', 'image/png', 'image/gif', 'image/webp'] as const;

type Request = Anthropic.MessageCreateParamsNonStreaming;
type Thinking = Anthropic.ThinkingBlock | Anthropic.RedactedThinkingBlock;

/** The model and its settings. The conversation and the tools come from the view. */
export type MessagesParams = Omit<Request, 'messages' | 'system' | 'tools' | 'container'>;

function userBlock(part: UserPart): Anthropic.ContentBlockParam {
  if (part.type === 'text') return part;
  const { mediaType, name, base64: data } = part;
  const imageType = IMAGE_TYPES.find((type) => type === mediaType);
  if (imageType) return { type: 'image', source: { type: 'base64', media_type: imageType, data } };
  if (mediaType !== 'application/pdf')
    fail('INVALID_REQUEST', `Anthropic takes no attachment of type ${quote(mediaType)}`);
  return { type: 'document', title: name, source: { type: 'base64', media_type: mediaType, data } };
}

function modelBlock(piece: Piece<Thinking>): Anthropic.ContentBlockParam {
  if ('block' in piece) return piece.block;
  if ('text' in piece) return { type: 'text', text: piece.text };
  return { type: 'tool_use', id: piece.call.id, name: piece.call.name, input: argumentsOf(piece.call) };
}

function blocksOf(step: Step): Anthropic.ContentBlockParam[] {
  if (step.role === 'user') return step.parts.map(userBlock);
  if (step.role === 'assistant') return piecesOf<Thinking>(PROVIDER, step).map(modelBlock);
  return [{ type: 'tool_result', tool_use_id: step.callId, content: step.text, is_error: step.isError }];
}

/** A conversation with calls in it needs tools. Where the phase has none left, those are declared and forbidden. */
function toolsOf(
  view: View,
  steps: Step[],
  tool_choice: Request['tool_choice'],
): Pick<Request, 'tools' | 'tool_choice'> {
  const tools = view.tools.map(({ parameters, ...tool }) => ({ ...tool, input_schema: parameters }));
  if (tools.length > 0) return { tools, tool_choice };
  const called = new Set(
    steps.flatMap((step) => (step.role === 'assistant' ? step.calls.map(({ name }) => name) : [])),
  );
  if (called.size === 0) return {};
  return {
    tools: [...called].map((name) => ({ name, description: 'Not available.', input_schema: { type: 'object' } })),
    tool_choice: { type: 'none' },
  };
}

export function toMessagesRequest(view: View, { tool_choice, ...params }: MessagesParams): Request {
  const steps = stepsOf(view);
  const messages: { role: 'user' | 'assistant'; content: Anthropic.ContentBlockParam[] }[] = [];
  for (const step of steps) {
    const role = step.role === 'assistant' ? 'assistant' : 'user';
    const last = messages.at(-1);
    if (last?.role === role) last.content.push(...blocksOf(step));
    else messages.push({ role, content: blocksOf(step) });
  }
  return { ...params, system: view.instructions, messages, ...toolsOf(view, steps, tool_choice) };
}

/** Given the response's text, it keeps arguments as the model wrote them. Parsing rounds numbers such as long ids. */
export function fromMessage(response: Anthropic.Message | string): Turn {
  const isText = typeof response === 'string';
  const { content, stop_reason } = isText ? (JSON.parse(response) as Anthropic.Message) : response;
  const cutOff = stop_reason === 'max_tokens' || stop_reason === 'model_context_window_exceeded';
  // Its arguments would be valid JSON, and incomplete.
  if (cutOff && content.at(-1)?.type === 'tool_use') {
    fail('LIMIT_EXCEEDED', `the model was cut off inside a tool call: ${stop_reason}`);
  }
  const pieces = content.flatMap((block, index): Piece<Thinking>[] => {
    if (block.type === 'text') return [{ text: block.text }];
    if (block.type === 'thinking' || block.type === 'redacted_thinking') return [{ block }];
    if (block.type !== 'tool_use') return [];
    const written = isText ? locate(response, [`/content/${index}/input`])?.[0]?.value : undefined;
    return [{ call: { id: block.id, name: block.name, argumentsJson: written ?? JSON.stringify(block.input) } }];
  });
  return turnOf(PROVIDER, pieces);
}

export const messagesModel =
  (client: Pick<Anthropic, 'messages'>, params: MessagesParams): Model =>
  async (view, options) => {
    const response = await client.messages.create(toMessagesRequest(view, params), options).asResponse();
    return fromMessage(await response.text());
  };
