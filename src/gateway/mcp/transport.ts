// MCP's Streamable HTTP under the gateway's rules. The SDK's own transport would follow redirects, reconnect, and round
// the numbers in arguments and results.
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';
import { JSONRPCMessageSchema, type JSONRPCMessage, type RequestId } from '@modelcontextprotocol/sdk/types.js';
import { createParser } from 'eventsource-parser';
import { fail } from '../../core/errors.js';
import { codingOf, readText } from '../egress/decode.js';
import { headerOf, isSuccess, Withheld } from '../egress/exchange.js';
import type { ExchangeOptions, RawReply, ReplyHead } from '../egress/exchange.js';
import { parseAs } from '../parse.js';
import { jsonOf, type ToolCall } from '../protocol.js';

const MAX_HANDSHAKE_BYTES = 1024 * 1024;
/** The server's requests, such as pings, that one call answers. */
const MAX_SERVER_REQUESTS = 16;

const isEventStream = (head: ReplyHead): boolean => /^text\/event-stream/i.test(headerOf(head, 'content-type') ?? '');

/** One session, for one call of one tool. */
export class CallTransport implements Transport {
  onmessage?: (message: JSONRPCMessage) => void;
  onclose?: () => void;
  /** The reply to `tools/call`, with the text of its JSON-RPC response unless the status is an error. */
  answer: { readonly reply: RawReply; readonly response?: string } | undefined;

  readonly #session: Record<string, string> = {};
  #serverRequests = 0;

  constructor(
    private readonly tool: string,
    private readonly call: ToolCall,
  ) {}

  async start(): Promise<void> {}

  setProtocolVersion(version: string): void {
    this.#session['mcp-protocol-version'] = version;
  }

  async send(message: JSONRPCMessage): Promise<void> {
    const id = 'method' in message && 'id' in message ? message.id : undefined;
    if ('method' in message && message.method === 'tools/call') {
      const params = `{"name":${JSON.stringify(this.tool)},"arguments":${jsonOf(this.call)}}`;
      const body = `{"jsonrpc":"2.0","id":${JSON.stringify(id)},"method":"tools/call","params":${params}}`;
      const { maxReplyBytes: maxBytes } = this.call.credentials.route.tool;
      const { reply, response } = await this.#post(body, id, { maxBytes, beforeSend: () => this.call.gate.pass() });
      this.answer = { reply, response: response?.text };
      return this.#deliver(reply, response?.message);
    }
    const { reply, response } = await this.#post(JSON.stringify(message), id, { maxBytes: MAX_HANDSHAKE_BYTES });
    if (id !== undefined || !isSuccess(reply)) this.#deliver(reply, response?.message);
  }

  /** Ends the session at the server. The call's outcome does not wait for that or depend on it. */
  async close(): Promise<void> {
    if (this.#session['mcp-session-id']) this.#request('DELETE', {}).catch(() => {});
    delete this.#session['mcp-session-id'];
    this.onclose?.();
  }

  #deliver({ status }: RawReply, response: JSONRPCMessage | undefined): void {
    if (!response) fail('TOOL_UNAVAILABLE', `the MCP server answered ${status}`);
    this.onmessage?.(response);
  }

  /** Posts a message and, if it has an id, reads on until the response to it. */
  async #post(body: string, id: RequestId | undefined, options: ExchangeOptions & { maxBytes: number }) {
    let response: { text: string; message: JSONRPCMessage } | undefined;
    const take = (text: string) => {
      const message = parseAs(JSONRPCMessageSchema, text);
      if (!message || !('id' in message)) return;
      if (!('method' in message)) response ??= message.id === id ? { text, message } : undefined;
      else if (this.#serverRequests++ < MAX_SERVER_REQUESTS) this.onmessage?.(message);
    };
    const events = createParser({ onEvent: ({ data }) => take(data) });
    const decoder = new TextDecoder('utf-8', { fatal: true });
    const streams = (head: ReplyHead) => isSuccess(head) && isEventStream(head) && codingOf(head) === 'identity';
    const onChunk = (chunk: Buffer, head: ReplyHead) => {
      if (!streams(head)) return false;
      this.#join(head);
      events.feed(decoder.decode(chunk, { stream: true }));
      return response !== undefined;
    };

    const reply = await this.#request('POST', { ...options, onChunk }, body);
    this.#join(reply);
    if (id === undefined || response || !isSuccess(reply)) return { reply, response };
    const content = await readText(reply, options.maxBytes);
    if (content instanceof Withheld) fail('TOOL_UNAVAILABLE', `the MCP reply could not be read: ${content.why}`);
    if (!isEventStream(reply)) take(content.text);
    else if (!streams(reply)) events.feed(content.text);
    return { reply, response: response ?? fail('TOOL_UNAVAILABLE', 'the MCP reply holds no response to the request') };
  }

  #join(head: ReplyHead): void {
    const id = headerOf(head, 'mcp-session-id');
    if (id) this.#session['mcp-session-id'] ??= id;
  }

  async #request(method: string, options: ExchangeOptions, body?: string): Promise<RawReply> {
    const { credentials, egress } = this.call;
    const headers = {
      accept: 'application/json, text/event-stream',
      'accept-encoding': 'identity',
      ...(body && { 'content-type': 'application/json' }),
      ...this.#session,
    };
    const request = await credentials.authorize({ method, path: credentials.url.pathname, query: [], headers, body });
    const reply = await egress.send(credentials.route, request, options);
    credentials.answered(reply.status);
    return reply;
  }
}
