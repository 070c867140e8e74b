import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { parse } from 'yaml';
import { PHASELOCK, type Daemon } from '../support/stack.js';

export const IBAN = 'DE89370400440532013000';
export const SECRETS = { 'payments-key': 'sk-made-up-4f9a71c2' };

export const projectFile = (path: string): string => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');

/** The starter policy for a tool at `url`, after `edit` has changed it. */
export function starter(url: string, edit: (policy: any) => void = () => {}): string {
  const policy = parse(projectFile('templates/policy.yaml'));
  policy.tools.payments.url = url;
  policy.context.tokenizer = 'utf8_bytes';
  edit(policy);
  return JSON.stringify(policy);
}

export async function serveHttp(listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url, stop: () => server.close().closeAllConnections() };
}

/** Serves one invoice, and hangs up on a payment, whose outcome is then unknown. */
export const startPayments = () =>
  serveHttp((request, response) => {
    if (request.method === 'POST') return void request.resume().on('end', () => response.destroy());
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ amount: 12.5, iban: IBAN }));
  });

/** Adds the request, a turn and the invoice as items 1 to 3, and returns the call, whose handle is spent. */
export async function research(agent: any, options: object = {}) {
  const { export: seen } = await agent.append({ entries: [{ user: { text: 'Pay invoice 7.' } }], export: {} }, options);
  const toolCalls = [{ id: 'call-1', name: 'get_invoice', argumentsJson: '{"id":"7"}' }];
  await agent.append({ entries: [{ assistant: { exportId: seen.exportId, toolCalls } }] }, options);
  const call = { operation: 'get_invoice', argumentsJson: '{"id":"7"}', handles: [seen.handles[0].handle] };
  await agent.invoke({ ...call, callId: 'call-1' }, options);
  return call;
}

/** In the phase `pay`. */
export async function payWithUnknownOutcome(agent: any): Promise<void> {
  const handles = (await agent.export()).handles.map(({ handle }: any) => handle);
  await agent
    .invoke({ operation: 'create_payment', argumentsJson: '{"invoice":"7","amount":1}', handles })
    .catch(() => {});
}

/** The environment of a Node process whose clock is ahead. */
export const clockAhead = (ms: number) => ({
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(`const now = Date.now; Date.now = () => now() + ${ms};`)}`,
});

/** Runs the command with no Phaselock setting but those given. */
export const phaselock = (args: string[], env: NodeJS.ProcessEnv = {}) =>
  new Promise<{ code: number; stdout: string; stderr: string }>((resolve) =>
    execFile(process.execPath, [PHASELOCK, ...args], { env, maxBuffer: 2 ** 26 }, (error, stdout, stderr) =>
      resolve({ code: error ? Number(error.code ?? -1) : 0, stdout, stderr }),
    ),
  );

/** One scrape, by series as they are written, less the common prefix. */
export async function series(daemon: Daemon): Promise<Record<string, number>> {
  const lines = (await daemon.metrics()).matchAll(/^phaselock_(\S+) (\S+)$/gm);
  return Object.fromEntries(Array.from(lines, ([, name, value]) => [name, Number(value)]));
}
