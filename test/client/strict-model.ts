// A loopback server with the three providers' endpoints. It answers 400 to any request that breaks their rules on
// order, ids or reasoning, and otherwise with what its script says.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

export interface Reply {
  text?: string;
  calls?: { name: string; args: string }[];
  reasoning?: boolean;
}

/** A request in one form for all providers. */
export interface Prompt {
  system: string;
  tools: string[];
  events: { kind: 'user' | 'model' | 'call' | 'result'; id?: string; text?: string }[];
  body: any;
}

const newId = (prefix: string) => `${prefix}_${randomBytes(12).toString('hex')}`;
const textOf = (content: any): string =>
  typeof content === 'string' ? content : content.map((part: any) => part.text ?? `<${part.type}>`).join('');

function checkOrder({ system, events }: Prompt): void {
  assert.match(system, /\S/, 'there are no instructions');
  assert.equal(events[0]?.kind, 'user', 'the conversation must start with the user');
  assert.notEqual(events.at(-1)!.kind, 'model', 'the conversation must not end with the model');
  const [open, seen] = [new Set(), new Set()];
  let answering = false;
  for (const { kind, id, text } of events) {
    if (kind !== 'call') assert.match(text!, /\S/, `empty ${kind} content`);
    if (kind === 'result') assert.ok(open.delete(id), 'a result without its call');
    else if (kind === 'user' || answering) assert.equal(open.size, 0, 'a call without its result');
    answering = kind === 'result';
    if (kind !== 'call') continue;
    assert.match(id!, /^[\w-]{1,40}$/);
    assert.ok(!seen.has(id), 'a call id is used twice');
    open.add(id);
    seen.add(id);
  }
  assert.equal(open.size, 0, 'a call without its result');
}

function checkOpenAi(body: any): void {
  assert.equal(body.store, false, 'storage is on');
  assert.ok(!body.previous_response_id && !body.conversation);
  assert.notDeepEqual(body.tools, []);
  if (!body.tools) assert.ok(!('tool_choice' in body || 'parallel_tool_calls' in body), 'tool settings without tools');
}

function call(id: string, name: string, text: string) {
  assert.match(name, /^[\w-]{1,64}$/);
  return { kind: 'call' as const, id, text };
}

/** Each turn that had reasoning, by every id in it. It has to come back whole and unchanged. */
const reasoned = new Map<string, any[]>();
let replayed = 0;

function checkReplay(key: string, sent: (length: number, position: number) => any[]): void {
  const turn = reasoned.get(key);
  if (!turn) return;
  const position = turn.findIndex((part) => (part.signature ?? part.id) === key);
  assert.deepEqual(sent(turn.length, position), turn, 'reasoning was changed, or parted from its turn');
  replayed++;
}

const chat = {
  read(body: any): Prompt {
    checkOpenAi(body);
    const [system, ...messages] = body.messages;
    assert.equal(system.role, 'system');
    const events = messages.flatMap(({ role, content, tool_calls, tool_call_id }: any) => {
      if (role === 'user') return { kind: 'user', text: textOf(content) };
      if (role === 'tool') return { kind: 'result', id: tool_call_id, text: content };
      assert.equal(role, 'assistant');
      assert.notDeepEqual(tool_calls, []);
      const calls = (tool_calls ?? []).map((each: any) => call(each.id, each.function.name, each.function.arguments));
      return [...(content || !tool_calls ? [{ kind: 'model', text: content }] : []), ...calls];
    });
    return { system: system.content, tools: body.tools?.map((tool: any) => tool.function.name) ?? [], events, body };
  },
  write({ text, calls }: Reply) {
    const tool_calls = calls?.map(({ name, args }) => ({
      id: newId('call'),
      type: 'function',
      function: { name, arguments: args },
    }));
    return JSON.stringify({ choices: [{ message: { role: 'assistant', content: text ?? null, tool_calls } }] });
  },
};

const responses = {
  read(body: any): Prompt {
    checkOpenAi(body);
    const events = body.input.flatMap((item: any, index: number) => {
      if (item.id || item.type === 'reasoning') assert.ok(reasoned.has(item.id), 'an item that is not stored');
      checkReplay(item.id, (length, position) => body.input.slice(index - position, index - position + length));
      if (item.type === 'reasoning') return [];
      if (item.type === 'function_call') return call(item.call_id, item.name, item.arguments);
      if (item.type === 'function_call_output') return { kind: 'result', id: item.call_id, text: item.output };
      assert.match(item.role, /^(user|assistant)$/);
      return { kind: item.role === 'user' ? 'user' : 'model', text: textOf(item.content) };
    });
    return { system: body.instructions, tools: body.tools?.map((tool: any) => tool.name) ?? [], events, body };
  },
  write({ text, calls = [], reasoning }: Reply) {
    const content = [{ type: 'output_text', text, annotations: [] }];
    const output: any[] = [
      reasoning && { type: 'reasoning', id: newId('rs'), summary: [], encrypted_content: newId('sealed') },
      text && { type: 'message', id: newId('msg'), role: 'assistant', status: 'completed', content },
      ...calls.map(({ name, args }) => ({
        type: 'function_call',
        id: newId('fc'),
        call_id: newId('call'),
        name,
        arguments: args,
      })),
    ].filter(Boolean);
    if (reasoning) for (const { id } of output) reasoned.set(id, output);
    return JSON.stringify({ object: 'response', output });
  },
};

const messages = {
  read(body: any): Prompt {
    const events = body.messages.flatMap(({ role, content }: any, index: number) => {
      assert.equal(role, index % 2 ? 'assistant' : 'user', 'roles must alternate');
      assert.ok(content.length > 0);
      return content.flatMap((block: any) => {
        checkReplay(block.signature ?? block.id, () => content);
        if (block.type === 'thinking') return (assert.ok(reasoned.has(block.signature)), []);
        if (block.type === 'tool_result') return { kind: 'result', id: block.tool_use_id, text: block.content };
        if (block.type !== 'tool_use') return { kind: role === 'user' ? 'user' : 'model', text: textOf([block]) };
        assert.ok(body.tools?.length, 'calls without tools');
        assert.equal(block.input?.constructor, Object);
        return call(block.id, block.name, JSON.stringify(block.input));
      });
    });
    const tools = body.tool_choice?.type === 'none' ? [] : (body.tools ?? []);
    for (const tool of tools) assert.equal(tool.input_schema.type, 'object');
    return { system: body.system, tools: tools.map((tool: any) => tool.name), events, body };
  },
  write({ text, calls = [], reasoning }: Reply) {
    const thought = () => (reasoning ? [{ type: 'thinking', thinking: 'Hm, "é"\n', signature: newId('sig') }] : []);
    const content: any[] = [
      ...(text ? [...thought(), { type: 'text', text }] : []),
      ...calls.flatMap(({ name, args }) => [...thought(), { type: 'tool_use', id: newId('toolu'), name, input: args }]),
    ];
    // Arguments go out as the script wrote them.
    const blocks = content.map(({ input, ...block }) =>
      input ? `{"input":${input},${JSON.stringify(block).slice(1)}` : JSON.stringify(block),
    );
    const turn = blocks.map((block) => JSON.parse(block));
    if (reasoning) for (const { signature, id } of turn) if (signature ?? id) reasoned.set(signature ?? id, turn);
    return `{"role":"assistant","stop_reason":"${calls.length ? 'tool_use' : 'end_turn'}","content":[${blocks.join()}]}`;
  },
};

const ENDPOINTS = { '/v1/chat/completions': chat, '/v1/responses': responses, '/v1/messages': messages };

export async function startStrictModel() {
  const model = { script: (_prompt: Prompt): Reply => ({ text: 'Done.' }), prompts: [] as Prompt[] };
  const server = createServer(async (request, response) => {
    response.setHeader('content-type', 'application/json');
    try {
      const endpoint = ENDPOINTS[request.url as keyof typeof ENDPOINTS];
      const prompt = endpoint.read(await json(request));
      checkOrder(prompt);
      model.prompts.push(prompt);
      response.end(endpoint.write(model.script(prompt)));
    } catch (error) {
      response.writeHead(400).end(JSON.stringify({ error: { message: (error as Error).message } }));
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as any).port}`;
  return Object.assign(model, {
    openai: { baseURL: `${url}/v1`, apiKey: 'unused', maxRetries: 0 },
    anthropic: { baseURL: url, apiKey: 'unused', maxRetries: 0 },
    /** How often reasoning has come back intact. */
    replayed: () => replayed,
    stop: () => server.close().closeAllConnections(),
  });
}

export type StrictModel = Awaited<ReturnType<typeof startStrictModel>>;

/** Plays the model's part in the starter policy. */
export function payInvoice({ system, events }: Prompt): Reply {
  const done = events.at(-1)!.kind === 'result';
  const reasoning = true;
  if (system.includes('Look up')) {
    if (done) return { text: `The amount is ${JSON.parse(events.at(-1)!.text!).amount} EUR.`, reasoning };
    return { calls: [{ name: 'get_invoice', args: '{"id":"42"}' }], reasoning };
  }
  const amount = /(\d+\.\d+) EUR/.exec(events.map(({ text }) => text).join())![1];
  if (!system.includes('Pay the invoice') || done) return { text: `Paid ${amount} EUR.` };
  return { calls: [{ name: 'create_payment', args: `{"invoice":"42","amount":${amount}}` }], reasoning };
}
