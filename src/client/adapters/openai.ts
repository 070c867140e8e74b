// `phaselock/openai`. It uses the SDK's types alone.
export { chatModel, fromChatCompletion, toChatRequest, type ChatParams } from './openai-chat.js';
export { fromResponse, responsesModel, toResponsesRequest, type ResponsesParams } from './openai-responses.js';
