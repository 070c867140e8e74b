# Two phases that a task can go back and forth between, with short leases and grants that run out.
version: 1
tenants: [north, south, west]
initialPhase: gather

phases:
  gather:
    instructions: Gather.
    sourceKinds: [user_request, assistant_turn, tool_result]
    grants: [lookups]
    handleLifetime: 1h
  act:
    instructions: Act.
    sourceKinds: [user_request, assistant_turn, tool_result]
    grants: [lookups, payments, payee]
    handleLifetime: 1h

edges:
  - { from: gather, to: act, takenBy: orchestrator, keep: [user_request], demote: { account: payee } }
  - { from: act, to: gather, takenBy: agent, keep: [user_request] }

labels:
  private: { description: No edge keeps it }
  account: { demoteFrom: [user_request] }
detectors:
  account: { pattern: 'account_[0-9]+_[0-9]+', label: account }

secrets:
  key: { from: manager, path: '{tenant}-key' }
  account: { from: demotion }

tools:
  bank:
    url: http://127.0.0.1:8089
    timeout: 1s
    maxReplyBytes: 64KiB
    inject: [{ secret: key, as: bearer }]
    operations:
      look_up:
        description: Look something up.
        method: POST
        path: /look_up
        arguments: { properties: { mark: { type: string } }, required: [mark] }
        safeToRepeat: true
        idempotencyHeader: Idempotency-Key
      pay:
        description: Pay an account.
        method: POST
        path: /pay
        arguments: { properties: { mark: { type: string } }, required: [mark] }
        inject: [{ secret: account, as: json, pointer: /account }]
        idempotencyHeader: Idempotency-Key

grants:
  lookups: { secret: key, operations: [look_up], uses: 5, usesPerTask: 24, lifetime: 1h }
  payments: { secret: key, operations: [pay], uses: 2, usesPerTask: 4, lifetime: 1h }
  payee: { secret: account, operations: [pay], uses: 2, usesPerTask: 4, lifetime: 1h }

context:
  tokenizer: utf8_bytes
  lifetime: 8h
  refreshOnWrite: true
  maxMessages: 24
  maxTokens: 100000
  maxItems: 200
  maxBytes: 4MiB
  maxItemBytes: 256KiB
  evictToPercent: 75

limits:
  taskLifetime: 24h
  ticketLifetime: 8h
  tokenLifetime: 1m
  leaseLifetime: 2s
  callDrain: 100ms
  maxGrants: 64
  maxHandles: 128
  handleAllocationAttempts: 3
  maxArgumentBytes: 64KiB

laneLifetimes: { user_visible: 8h, system_only: 8h, secret_handles: 8h, tool_working: 8h }
