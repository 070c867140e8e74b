import type OpenAI from 'openai';
import type { Model, Turn, View } from '../view.js';
import { dataUrl, stepsOf, type Step, type UserPart } from './conversation.js';
import { piecesOf, turnOf, type Piece } from './pieces.js';

const PROVIDER = 'openai-responses';

type Request = OpenAI.Responses.ResponseCreateParamsNonStreaming;
type InputItem = OpenAI.Responses.ResponseInputItem;
type Reasoning = OpenAI.Responses.ResponseReasoningItem;
type Extra = Partial<Pick<OpenAI.Responses.ResponseOutputMessage, 'id' | 'phase'>>;

/** The model and its settings. The conversation and the tools come from the view, and none is kept by the provider. */
export type ResponsesParams = Omit<
  Request,
  'input' | 'instructions' | 'tools' | 'store' | 'previous_response_id' | 'conversation' | 'background'
>;

function contentPart(part: UserPart): OpenAI.Responses.ResponseInputContent {
  if (part.type === 'text') return { type: 'input_text', text: part.text };
  if (part.type === 'image') return { type: 'input_image', detail: 'auto', image_url: dataUrl(part) };
  return { type: 'input_file', filename: part.name, file_data: dataUrl(part) };
}

function modelItem(piece: Piece<Reasoning, Extra>): InputItem {
  if ('block' in piece) return piece.block;
  const { id, phase } = piece.extra ?? {};
  if ('call' in piece) {
    const { id: call_id, name, argumentsJson } = piece.call;
    return { type: 'function_call', id, call_id, name, arguments: argumentsJson };
  }
  if (!id) return { role: 'assistant', phase, content: piece.text };
  const content = [{ type: 'output_text' as const, text: piece.text, annotations: [] }];
  return { type: 'message', role: 'assistant', status: 'completed', id, phase, content };
}

function inputItems(step: Step): InputItem[] {
  if (step.role === 'tool') return [{ type: 'function_call_output', call_id: step.callId, output: step.text }];
  if (step.role === 'user') return [{ role: 'user', content: step.parts.map(contentPart) }];
  return piecesOf<Reasoning, Extra>(PROVIDER, step).map(modelItem);
}

export function toResponsesRequest(view: View, given: ResponsesParams): Request {
  const { tool_choice, parallel_tool_calls, ...params } = given;
  // Strict mode takes only schemas in which every argument is required. The broker checks the arguments in any case.
  const tools = view.tools.map((tool) => ({ ...tool, type: 'function' as const, strict: false }));
  return {
    ...params,
    store: false,
    previous_response_id: undefined,
    conversation: undefined,
    instructions: view.instructions,
    input: stepsOf(view).flatMap(inputItems),
    ...(tools.length > 0 && { tools, tool_choice, parallel_tool_calls }),
  };
}

export function fromResponse({ output }: Pick<OpenAI.Responses.Response, 'output'>): Turn {
  // Item ids tie a turn to its reasoning, which can go back only if it came with its content.
  const reasoning = output.filter((item) => item.type === 'reasoning');
  const replayable = reasoning.length > 0 && reasoning.every((item) => item.encrypted_content);
  const extraOf = ({ id, phase }: Extra) => (replayable ? { id, phase } : phase ? { phase } : undefined);
  const pieces = output.flatMap((item): Piece<Reasoning, Extra>[] => {
    if (item.type === 'reasoning') return replayable ? [{ block: item }] : [];
    if (item.type === 'function_call') {
      return [{ call: { id: item.call_id, name: item.name, argumentsJson: item.arguments }, extra: extraOf(item) }];
    }
    if (item.type !== 'message') return [];
    const text = item.content.map((part) => (part.type === 'refusal' ? part.refusal : part.text)).join('');
    return [{ text, extra: extraOf(item) }];
  });
  return turnOf(PROVIDER, pieces);
}

export const responsesModel =
  (client: Pick<OpenAI, 'responses'>, params: ResponsesParams): Model =>
  async (view, options) =>
    fromResponse(await client.responses.create(toResponsesRequest(view, params), options));
