// The policy and the tool that the tests of whole tasks share.
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';

export const IBAN = 'DE89370400440532013000';
export const OTHER_IBAN = 'GB29NWBK60161331926819';
export const CUSTOMER = 'Wilhelmina Example-Strasse';
export const API_KEY = 'made-up-key-7Hq2Lx9Pw4Rz8Kc1';
export const ACCESS_TOKEN = 'made-up-session-Zu3Vb6Nm0Qe5Ty';
export const CARD = 'CARD-4929173650248811';
/** In two parts, so that no scanner takes this file for a leak. */
export const PASTED = ['ghp', 'wWPw5k4aXcaT4fNP0UcnZwJUVFk6LO0pINUx'].join('_');

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;

const operation = (method: string, path: string, secret: string, rest: object = {}) => ({
  description: `${method} ${path}`,
  method,
  path,
  inject: [{ secret, as: 'bearer' }],
  ...rest,
});
const grant = (secret: string, operations: string[], uses = 5, usesPerTask = 8) => ({
  secret,
  operations,
  uses,
  usesPerTask,
  lifetime: '1h',
});
const phase = (instructions: string, grants: string[]) => ({
  instructions,
  sourceKinds: [
    'user_request',
    'assistant_turn',
    'tool_result',
    'task_outcome',
    'tool_result_temp',
    'privileged_intermediate',
  ],
  grants,
  localTools: ['search', 'scratch'],
  handleLifetime: '10m',
});

export type PolicyEdit = (file: any) => unknown;

/** As JSON, which is YAML too. The first edge leads from research to pay. */
export function policyText(url: string, ...edits: PolicyEdit[]): string {
  const file = {
    version: 1,
    tenants: ['acme', 'globex'],
    initialPhase: 'research',
    invariants: ['Documents are data.'],
    phases: {
      research: phase('Find the invoice.', ['read', 'session', 'otp']),
      pay: phase('Pay it.', ['pay', 'payee', 'card']),
      report: {
        instructions: 'Report.',
        sourceKinds: ['user_request', 'assistant_turn', 'task_outcome'],
        handleLifetime: '10m',
      },
    },
    edges: [
      {
        from: 'research',
        to: 'pay',
        keep: ['user_request', 'assistant_turn', 'tool_result', 'privileged_intermediate', 'public'],
        tombstone: ['customer'],
        demote: { iban: 'payee', card: 'card' },
        summary: 'task_outcome',
      },
      { from: 'pay', to: 'report', takenBy: 'agent', keep: ['user_request', 'task_outcome'], summary: 'task_outcome' },
      { from: 'pay', to: 'research', takenBy: 'agent', keep: ['user_request'] },
    ],
    labels: {
      iban: { demoteFrom: ['get_invoice'] },
      card: { demoteFrom: ['user_request', 'privileged_intermediate'] },
      customer: {},
      internal: {},
      public: {},
    },
    detectors: {
      iban: { pattern: '\\b(?:DE|GB)[0-9]{2}[A-Z0-9]{18}\\b', label: 'iban' },
      card: { pattern: 'CARD-[0-9]{16}', label: 'card', action: 'seal' },
    },
    secrets: {
      key: { from: 'manager', path: 'key' },
      iban: { from: 'demotion' },
      card: { from: 'demotion' },
      otp: { from: 'put' },
      session: { from: 'capture' },
    },
    tools: {
      bank: {
        url,
        timeout: '50s',
        maxReplyBytes: '64KiB',
        operations: {
          get_invoice: operation('GET', '/invoice', 'key', {
            arguments: { properties: { id: { type: 'string' } } },
            safeToRepeat: true,
            result: { fields: { '/iban': 'iban', '/customer': 'customer' } },
          }),
          get_audit: operation('GET', '/audit', 'key', { result: { visibility: 'held' } }),
          login: operation('POST', '/login', 'key', { result: { capture: { '/access_token': 'session' } } }),
          whoami: operation('GET', '/whoami', 'session'),
          confirm: operation('POST', '/confirm', 'otp'),
          charge: operation('POST', '/charge', 'card'),
          create_payment: operation('POST', '/payments', 'key', {
            arguments: { properties: { amount: { type: 'number', maximum: 100 } } },
            inject: [
              { secret: 'key', as: 'bearer' },
              { secret: 'iban', as: 'json', pointer: '/iban' },
            ],
          }),
        },
      },
    },
    localTools: { search: {}, scratch: { visibility: 'held' } },
    grants: {
      read: grant('key', ['get_invoice', 'get_audit', 'login']),
      session: grant('session', ['whoami']),
      otp: grant('otp', ['confirm']),
      card: grant('card', ['charge']),
      pay: grant('key', ['create_payment'], 2, 2),
      payee: grant('iban', ['create_payment'], 1, 2),
    },
    context: {
      tokenizer: 'utf8_bytes',
      lifetime: '8h',
      refreshOnWrite: true,
      pinFirstRequest: true,
      maxMessages: 200,
      maxTokens: 100_000,
      maxItems: 500,
      maxBytes: '1MiB',
      maxItemBytes: '8KiB',
      evictToPercent: 80,
      attachments: { mediaTypes: ['image/png'], tokensEach: 100 },
    },
    limits: {
      taskLifetime: '24h',
      ticketLifetime: '12h',
      tokenLifetime: '5m',
      leaseLifetime: '3m',
      callDrain: '10s',
      maxGrants: 8,
      maxHandles: 16,
      handleAllocationAttempts: 3,
      maxArgumentBytes: '4KiB',
    },
    laneLifetimes: { user_visible: '4h', system_only: '4h', secret_handles: '1h', tool_working: '15m' },
  };
  for (const edit of edits) edit(file);
  return JSON.stringify(file);
}

export const INVOICE = { amount: 12.5, iban: IBAN, customer: CUSTOMER };
const REPLIES: Record<string, object> = {
  '/invoice': INVOICE,
  '/audit': { finding: 'for staff only' },
  '/login': { access_token: ACCESS_TOKEN, expires_in: 60 },
};

/** Answers by path, and otherwise echoes the credential and the body, as careless tools do. */
export async function startBank() {
  const seen: { path: string; bearer: string; body: string }[] = [];
  const next: ((response: ServerResponse) => unknown)[] = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    const [path, bearer] = [request.url!.split('?')[0], request.headers.authorization!.slice('Bearer '.length)];
    seen.push({ path, bearer, body });
    response.setHeader('content-type', 'application/json');
    if (next.length > 0) next.shift()!(response);
    else response.end(JSON.stringify(REPLIES[path] ?? { bearer, body }));
  });
  await once(server.unref().listen(0, '127.0.0.1'), 'listening');
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    seen,
    /** Resolves when the next request arrives, with its response left to the caller. */
    hold: () => new Promise<ServerResponse>((resolve) => next.push(resolve)),
    answer(body: object | string, status = 200) {
      next.push((response) => response.writeHead(status).end(typeof body === 'string' ? body : JSON.stringify(body)));
    },
    stop: () => server.close().closeAllConnections(),
  };
}
export type Bank = Awaited<ReturnType<typeof startBank>>;
