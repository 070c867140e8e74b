import type { Operation, Policy } from '../../src/policy/policy.js';

export interface OperationSpec {
  url?: string;
  tool?: object;
  request?: object;
  schema?: object;
  inject?: object[];
  result?: object;
}

/** A compiled policy with one tool, `api`, and one operation, `call`. */
export function policyWith({ url = 'https://api.test', ...spec }: OperationSpec): Policy {
  const mcp = (spec.request as { protocol?: string } | undefined)?.protocol === 'mcp';
  const http = { protocol: 'http', method: 'POST', path: '/call', query: [], headers: {}, body: 'json' };
  const call = {
    tool: 'api',
    description: 'A test operation.',
    arguments: { type: 'object', ...spec.schema },
    request: mcp ? spec.request : { ...http, ...spec.request },
    inject: spec.inject ?? [{ secret: 'key', as: 'bearer' }],
    safeToRepeat: false,
    result: { visibility: 'model', labels: [], fields: {}, headers: [], omit: [], capture: {}, ...spec.result },
  } as Operation;
  const hour = 3_600_000;
  return {
    schema: 'phaselock.policy.v1',
    version: 1,
    minimumVersion: 1,
    tenants: ['acme', 'globex'],
    initialPhase: 'work',
    invariants: [],
    context: {
      tokenizer: 'utf8_bytes',
      tokenizerDigest: '',
      lifetime: hour,
      refreshOnWrite: true,
      pinFirstRequest: false,
      maxMessages: 10,
      maxTokens: 1000,
      maxItems: 10,
      maxBytes: 1000,
      maxItemBytes: 1000,
      evictToPercent: 80,
    },
    limits: {
      taskLifetime: hour,
      ticketLifetime: hour,
      tokenLifetime: hour,
      leaseLifetime: hour,
      callDrain: hour,
      maxGrants: 10,
      maxHandles: 10,
      handleAllocationAttempts: 3,
      maxArgumentBytes: 65_536,
    },
    laneLifetimes: { user_visible: hour, system_only: hour, secret_handles: hour, tool_working: hour },
    labels: {},
    detectors: {},
    detectCredentials: true,
    secrets: { key: { from: 'manager', path: '{tenant}/key', version: 'latest' }, iban: { from: 'demotion' } },
    tools: {
      api: {
        protocol: mcp ? 'mcp' : 'http',
        url,
        allowPlaintext: false,
        allowAddresses: [],
        timeout: 30_000,
        maxReplyBytes: 65_536,
        ...spec.tool,
      },
    },
    operations: { call },
    localTools: {},
    grants: {},
    phases: {},
    edges: [],
  };
}
