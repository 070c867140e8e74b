import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { randomBytes } from 'node:crypto';
import { pino } from 'pino';
import { Registry } from 'prom-client';
import { randomId, sha256 } from '../../src/core/digest.js';
import { fail } from '../../src/core/errors.js';
import { generateKey } from '../../src/core/key-generation.js';
import { KeyRing } from '../../src/core/keys.js';
import { sealer } from '../../src/core/seal.js';
import { Secret } from '../../src/core/secret.js';
import type { Database } from '../../src/database/database.js';
import { openSqlite } from '../../src/database/sqlite.js';
import type { Event } from '../../src/evidence/events.js';
import { operationDigest, verifyExecution } from '../../src/evidence/execution.js';
import { signEvent } from '../../src/evidence/receipt.js';
import { Egress } from '../../src/gateway/egress/egress.js';
import { SYSTEM_NETWORK, type Network } from '../../src/gateway/egress/guard.js';
import { Executor } from '../../src/gateway/executor.js';
import { Journal } from '../../src/gateway/journal.js';
import { Monitor } from '../../src/gateway/monitor.js';
import { GATEWAY_SCHEMA } from '../../src/gateway/schema.js';
import type { SecretManager } from '../../src/gateway/secrets/manager.js';
import type { ExecuteRequest, Execution } from '../../src/gen/phaselock/v1/gateway.js';
import { DevAuthority } from '../../src/identity/dev-authority.js';
import { policyDigest, signBundle } from '../../src/policy/bundle.js';
import { secretsOf } from '../../src/policy/policy.js';
import { policyWith, type OperationSpec } from './policies.js';

export const KEY = 'sk_made_up_4eC39HqLyjWDarjtT1zdp7dc';
export const SESSION = 'session-1';
export const keys = new KeyRing(
  (['policy', 'broker-signing', 'gateway-signing', 'seal'] as const).map((purpose) => generateKey(purpose)),
);
export const trust = { issuer: 'ci', audience: 'phaselock', keys };

export interface CallSpec extends OperationSpec {
  args?: string;
  /** In the clear, by secret. */
  sealed?: Record<string, string>;
  event?: Partial<Event<'call.reserved'>>;
}

/** The request that a broker would send. */
export function reserve(spec: CallSpec): ExecuteRequest {
  const policy = policyWith(spec);
  const [callKey, argumentsJson, seal] = [randomBytes(32), spec.args ?? '{}', sealer(keys, SESSION)];
  const sealed = Object.fromEntries(Object.entries(spec.sealed ?? {}).map(([name, value]) => [name, seal(value)]));
  const handles = secretsOf(policy.operations.call).map((secret) => ({
    digest: sha256(secret),
    grant: secret,
    secret,
    version: sealed[secret] ? sha256(sealed[secret]) : 'latest',
  }));
  const event = {
    schema: 'phaselock.event.v1',
    type: 'call.reserved',
    tenant: 'acme',
    task: 'task-1',
    session: SESSION,
    seq: 2,
    prev: sha256(''),
    time: Date.now(),
    actor: 'spiffe://test/sidecar',
    phase: 'work',
    epoch: 1,
    policy: policyDigest(policy),
    policyVersion: 1,
    reservation: randomId(),
    operation: 'call',
    audience: 'api',
    operationDigest: operationDigest(callKey, 'call', argumentsJson),
    notAfter: Date.now() + 60_000,
    handles,
    ...spec.event,
  } as const;
  const policyBundle = signBundle(policy, { ...trust, lifetimeMs: 3_600_000 }, keys);
  return {
    reservationReceipt: signEvent<'call.reserved'>(event, keys).jws,
    argumentsJson,
    sealed,
    callKey,
    policyBundle,
  };
}

export const opened = (execution: Execution) => ({
  ...verifyExecution(execution.receipt, keys),
  ...execution,
  reply: execution.reply!,
});

/** Secrets by path. A function stands for a manager that fails or takes its time. */
export class StubSecrets extends Map<string, string | (() => Promise<string>)> implements SecretManager {
  async read({ path }: { path: string }) {
    const value = this.get(path) ?? fail('SECRET_MISSING', 'no such secret');
    return { value: new Secret(typeof value === 'string' ? value : await value()), version: '7' };
  }
  async check() {}
  async close() {}
}

/** One gateway without its gRPC front. */
export function replica(database: Database, network: Network = SYSTEM_NETWORK) {
  const [secrets, logs, registry] = [new StubSecrets([['acme/key', KEY]]), [] as string[], new Registry()];
  const monitor = new Monitor({ registry, log: pino({}, { write: (line) => void logs.push(line) }) });
  const journal = new Journal(database, keys, (reservation, ending) => monitor.ended(reservation, ending));
  const egress = new Egress(network);
  const executor = new Executor({ journal, egress, keys, trust, secrets, monitor });
  const execute = async (request: ExecuteRequest) => opened(await executor.execute(request));
  const query = async (request: ExecuteRequest) => opened(await executor.query(request));
  const call = (spec: CallSpec) => execute(reserve(spec));
  return { database, secrets, logs, registry, journal, egress, execute, query, call };
}

/** A fresh gateway on SQLite for each test of a `describe`. */
export function useGateway(network?: Network) {
  const gateway = {} as ReturnType<typeof replica> & { directory: string };
  beforeEach(async () => {
    const directory = mkdtempSync(join(tmpdir(), 'phaselock-gateway-'));
    Object.assign(gateway, replica(await openSqlite(join(directory, 'journal.db'), GATEWAY_SCHEMA), network), {
      directory,
    });
  });
  afterEach(async () => {
    await gateway.egress.close();
    await gateway.database.close();
    rmSync(gateway.directory, { recursive: true });
  });
  return gateway;
}

export function certificates() {
  const authority = new DevAuthority('tools.test');
  const client = (name: string) => {
    const { cert, key } = authority.issue(name);
    return { cert, key };
  };
  return { ca: authority.bundle, server: client('tool'), client };
}
