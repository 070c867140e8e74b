import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';

export interface ToolCall {
  operation: string;
  reservation: string;
  credential: string;
  mark: string;
  account?: string;
}

type Interference = (response: ServerResponse, body: string) => void;

/** The tool. It logs each request before anything else, and answers with a value that no edge keeps. */
export async function startTool() {
  const log: ToolCall[] = [];
  const interferences: Interference[] = [];
  const server = createServer(async (request, response) => {
    const sent = await text(request).catch(() => undefined);
    if (!sent) return;
    const call: ToolCall = {
      operation: request.url!.slice(1),
      reservation: String(request.headers['idempotency-key']),
      credential: request.headers.authorization!.replace('Bearer ', ''),
      ...JSON.parse(sent),
    };
    log.push(call);
    const body = JSON.stringify({ found: call.mark.replace('call', 'result') });
    response.setHeader('content-type', 'application/json');
    const interfere = interferences.shift();
    if (interfere) interfere(response, body);
    else response.end(body);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return {
    log,
    /** Each takes the place of one answer. */
    interferences,
    port: (server.address() as AddressInfo).port,
    stop: () => server.close().closeAllConnections(),
  };
}

export type Tool = Awaited<ReturnType<typeof startTool>>;
