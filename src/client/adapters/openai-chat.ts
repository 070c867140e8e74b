import type OpenAI from 'openai';
import { fail } from '../../core/errors.js';
import type { Model, Turn, View } from '../view.js';
import { dataUrl, stepsOf, type Step, type UserPart } from './conversation.js';

type Request = OpenAI.ChatCompletionCreateParamsNonStreaming;

/** The model and its settings. The conversation and the tools come from the view. */
export type ChatParams = Omit<Request, 'messages' | 'tools' | 'functions' | 'function_call' | 'store' | 'n'>;

function contentPart(part: UserPart): OpenAI.ChatCompletionContentPart {
  if (part.type === 'text') return part;
  if (part.type === 'image') return { type: 'image_url', image_url: { url: dataUrl(part) } };
  return { type: 'file', file: { filename: part.name, file_data: dataUrl(part) } };
}

function message(step: Step): OpenAI.ChatCompletionMessageParam {
  if (step.role === 'tool') return { role: 'tool', tool_call_id: step.callId, content: step.text };
  if (step.role === 'user') {
    const [first, second] = step.parts;
    return { role: 'user', content: first?.type === 'text' && !second ? first.text : step.parts.map(contentPart) };
  }
  const calls = step.calls.map(({ id, name, argumentsJson }) => ({
    id,
    type: 'function' as const,
    function: { name, arguments: argumentsJson },
  }));
  return { role: 'assistant', content: step.text || null, ...(calls.length > 0 && { tool_calls: calls }) };
}

export function toChatRequest(view: View, { tool_choice, parallel_tool_calls, ...params }: ChatParams): Request {
  const tools = view.tools.map((tool) => ({ type: 'function' as const, function: tool }));
  return {
    ...params,
    store: false,
    messages: [{ role: 'system', content: view.instructions }, ...stepsOf(view).map(message)],
    ...(tools.length > 0 && { tools, tool_choice, parallel_tool_calls }),
  };
}

export function fromChatCompletion({ choices: [choice] }: OpenAI.ChatCompletion): Turn {
  const { content, refusal, tool_calls } = choice?.message ?? fail('INVALID_REQUEST', 'the completion has no choice');
  return {
    text: content || refusal || '',
    toolCalls: (tool_calls ?? []).map((call) =>
      call.type === 'custom'
        ? { id: call.id, name: call.custom.name, argumentsJson: call.custom.input }
        : { id: call.id, name: call.function.name, argumentsJson: call.function.arguments },
    ),
  };
}

export const chatModel =
  (client: Pick<OpenAI, 'chat'>, params: ChatParams): Model =>
  async (view, options) =>
    fromChatCompletion(await client.chat.completions.create(toChatRequest(view, params), options));
