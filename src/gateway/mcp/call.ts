import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { ResultSchema } from '@modelcontextprotocol/sdk/types.js';
import { fail, PhaselockError } from '../../core/errors.js';
import { locate, members } from '../../core/json-text.js';
import { readText } from '../egress/decode.js';
import { isSuccess } from '../egress/exchange.js';
import type { ToolAnswer, ToolCall } from '../protocol.js';
import { CallTransport } from './transport.js';

// Tools are never listed, so no output schema is ever checked; the default validator takes milliseconds to build.
const jsonSchemaValidator = { getValidator: () => fail('INTERNAL', 'no MCP output schema is checked') };

/** The structured result if there is one, else the text if that is all there is, else the content as it came. */
function resultOf(response: string): Pick<ToolAnswer, 'succeeded' | 'body'> {
  const envelope = members(response);
  const error = envelope.get('error');
  if (error) return { succeeded: false, body: { text: error } };
  const source = envelope.get('result') ?? fail('TOOL_UNAVAILABLE', 'the MCP response nests too deep to be read');
  const result = members(source);
  const succeeded = result.get('isError') !== 'true';
  const structured = result.get('structuredContent') ?? 'null';
  if (structured !== 'null') return { succeeded, body: { text: structured } };

  const content = result.get('content') ?? '[]';
  const valuesAt = (pointer: string) => (locate(content, [pointer]) ?? []).map(({ value }) => value);
  const isText = valuesAt('/*/type').every((type) => type === 'text');
  return { succeeded, body: { text: isText ? valuesAt('/*/text').join('\n') : content } };
}

/** Opens a session, calls one tool and ends the session, so that no state passes from one call to another. */
export async function callMcp(name: string, call: ToolCall): Promise<ToolAnswer> {
  const { timeout, maxReplyBytes } = call.credentials.route.tool;
  const transport = new CallTransport(name, call);
  const client = new Client({ name: 'phaselock', version: '1' }, { jsonSchemaValidator });
  // The gateway's own deadlines come first: the SDK's would send a cancellation.
  const options = { timeout: 3 * timeout };
  try {
    await client.connect(transport, options);
    await client.request({ method: 'tools/call', params: { name } }, ResultSchema, options);
  } catch (error) {
    // The SDK's errors quote the server. If the tool answered, its answer is read below.
    if (!transport.answer) {
      throw error instanceof PhaselockError
        ? error
        : new PhaselockError('TOOL_UNAVAILABLE', 'the MCP handshake failed');
    }
  } finally {
    await client.close();
  }
  const { reply, response = '' } = transport.answer ?? fail('TOOL_UNAVAILABLE', 'the MCP server answered out of turn');
  if (isSuccess(reply)) return { head: reply, ...resultOf(response) };
  return { succeeded: false, head: reply, body: await readText(reply, maxReplyBytes) };
}
