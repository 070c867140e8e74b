import type { BaseChatModel } from '@langchain/core/language_models/chat_models';
import {
  AIMessage,
  HumanMessage,
  SystemMessage,
  ToolMessage,
  type AIMessageChunk,
  type BaseMessage,
  type ContentBlock,
} from '@langchain/core/messages';
import { randomId } from '../../core/digest.js';
import { UsageError } from '../../core/errors.js';
import type { Model, Turn } from '../view.js';
import { argumentsOf, stepsOf, type Step, type UserPart } from './conversation.js';
import { piecesOf, turnOf, type Piece } from './pieces.js';

const PROVIDER = 'langchain';
const REASONING = ['thinking', 'redacted_thinking', 'reasoning'];

const userBlock = (part: UserPart): ContentBlock.Standard =>
  part.type === 'text'
    ? part
    : { type: part.type, mimeType: part.mediaType, data: part.base64, metadata: { filename: part.name } };

function message(step: Step): BaseMessage {
  if (step.role === 'user') return new HumanMessage({ contentBlocks: step.parts.map(userBlock) });
  if (step.role === 'tool') {
    return new ToolMessage({
      tool_call_id: step.callId,
      content: step.text,
      status: step.isError ? 'error' : 'success',
    });
  }
  const blocks = piecesOf<ContentBlock>(PROVIDER, step).flatMap((piece) =>
    'block' in piece ? [piece.block] : 'text' in piece ? [{ type: 'text', text: piece.text }] : [],
  );
  return new AIMessage({
    content: blocks.some(({ type }) => type !== 'text') ? blocks : step.text,
    tool_calls: step.calls.map((call) => ({ id: call.id, name: call.name, args: argumentsOf(call) })),
  });
}

function turnFrom({ content, tool_calls = [], invalid_tool_calls = [], additional_kwargs }: AIMessageChunk): Turn {
  const blocks = typeof content === 'string' ? [{ type: 'text', text: content }] : content;
  const said = blocks.flatMap((block): Piece<ContentBlock>[] => {
    if (block.type === 'text' && typeof block['text'] === 'string') return [{ text: block['text'] }];
    return REASONING.includes(block.type) ? [{ block }] : [];
  });
  const calls = [...tool_calls, ...invalid_tool_calls].map(({ id = `call_${randomId()}`, name, args = '' }) => {
    const written = additional_kwargs.tool_calls?.find((raw) => raw.id === id)?.function.arguments;
    const argumentsJson = written ?? (typeof args === 'string' ? args : JSON.stringify(args));
    return { call: { id, name: name || 'unnamed', argumentsJson } };
  });
  return turnOf(PROVIDER, [...said, ...calls]);
}

/** Any LangChain chat model, with the phase's tools bound at each turn. */
export const langchainModel =
  (chat: BaseChatModel): Model =>
  async (view, options) => {
    const tools = view.tools.map((tool) => ({ type: 'function', function: tool }));
    const bound = tools.length > 0 ? chat.bindTools?.(tools) : chat;
    if (!bound) throw new UsageError('this chat model cannot call tools');
    return turnFrom(await bound.invoke([new SystemMessage(view.instructions), ...stepsOf(view).map(message)], options));
  };
