import type { HttpRequest } from '../policy/policy.js';
import { encodePairs, FORM_TYPE } from '../policy/request-encoding.js';
import { ACCEPT_ENCODING, readText } from './egress/decode.js';
import { isSuccess } from './egress/exchange.js';
import { jsonOf, type ToolAnswer, type ToolCall } from './protocol.js';

export async function callHttp(request: HttpRequest, call: ToolCall): Promise<ToolAnswer> {
  const { draft, credentials, egress, gate } = call;
  const headers: Record<string, string> = { accept: 'application/json, */*;q=0.8', 'accept-encoding': ACCEPT_ENCODING };
  let body: string | undefined;
  if (request.body !== 'none') {
    body = request.body === 'json' ? jsonOf(call) : encodePairs([...draft.form, ...credentials.form]);
    headers['content-type'] = request.body === 'json' ? 'application/json' : FORM_TYPE;
  }
  Object.assign(headers, draft.headers);
  if (request.idempotencyHeader) headers[request.idempotencyHeader.toLowerCase()] = call.reservation;
  const base = credentials.url.pathname;
  const path = draft.path === '' ? base : base.replace(/\/$/, '') + draft.path;

  const wire = await credentials.authorize({ method: request.method, path, query: draft.query, headers, body });
  const reply = await egress.send(credentials.route, wire, { beforeSend: () => gate.pass() });
  credentials.answered(reply.status);
  return {
    succeeded: isSuccess(reply),
    head: reply,
    body: await readText(reply, credentials.route.tool.maxReplyBytes),
  };
}
