import { toPhaselockError } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import { repeat } from '../core/periodic.js';
import { TicketVerifier } from '../core/ticket.js';
import type { Database } from '../database/database.js';
import { AuthorityServiceDefinition } from '../gen/phaselock/v1/authority.js';
import { OrchestratorServiceDefinition } from '../gen/phaselock/v1/orchestrator.js';
import type { SpiffeId } from '../identity/spiffe-id.js';
import type { PolicyTrust } from '../policy/bundle.js';
import { bind, type Service } from '../rpc/service.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Member, type RoleHolders } from './access.js';
import { Admission, type TenantLimits } from './admission.js';
import { authorityHandlers } from './authority-service.js';
import { watchBroker } from './gauges.js';
import { checkpointAll } from './evidence/checkpoints.js';
import { Calls, type GatewayClient } from './handles/calls.js';
import { BrokerMetrics } from './metrics.js';
import { orchestratorHandlers } from './orchestrator-service.js';
import { Policies } from './policies.js';
import { sweep } from './sweep.js';
import { Tasks } from './tasks/tasks.js';

const SWEEP_INTERVAL_MS = 1000;
const CHECKPOINT_INTERVAL_MS = 10_000;

export interface BrokerOptions {
  readonly database: Database;
  /** The broker's own private keys. */
  readonly keys: KeyRing;
  readonly trust: PolicyTrust;
  readonly gateway: GatewayClient;
  readonly orchestrators: RoleHolders;
  readonly sidecars: RoleHolders;
  readonly tenantLimits: TenantLimits;
  readonly telemetry: Telemetry;
}

export interface Broker {
  readonly services: Service[];
  publishPolicy(bundle: string): Promise<void>;
  ready(): Promise<void>;
  stop(): Promise<void>;
}

export function createBroker(options: BrokerOptions): Broker {
  const { database, keys, trust, gateway, orchestrators, sidecars, telemetry } = options;
  const metrics = new BrokerMetrics(telemetry.registry);
  watchBroker(telemetry.registry, database, gateway);
  const admission = new Admission(options.tenantLimits);
  const policies = new Policies(database, trust);
  const tasks = new Tasks(database, keys, policies, admission, metrics);
  const calls = new Calls(tasks, policies, gateway, trust.keys);
  const parts = { database, keys, tasks, policies, calls, tickets: new TicketVerifier(keys) };

  const onError = (err: unknown) => telemetry.log.warn({ err }, 'the sweep failed');
  const sweeper = repeat(
    SWEEP_INTERVAL_MS,
    () => {
      admission.forgetIdle();
      return sweep(database, tasks, calls, onError);
    },
    onError,
  );
  const checkpointer = repeat(
    CHECKPOINT_INTERVAL_MS,
    () => checkpointAll(database, keys),
    (err) => {
      metrics.checkpointFailed();
      telemetry.log.warn({ err }, 'a checkpoint could not be made');
    },
  );

  return {
    services: [
      bind(
        AuthorityServiceDefinition,
        (peer: SpiffeId) => Member.of(peer, 'sidecar', sidecars, orchestrators),
        authorityHandlers(parts),
      ),
      bind(
        OrchestratorServiceDefinition,
        (peer: SpiffeId) => Member.of(peer, 'orchestrator', orchestrators, sidecars),
        orchestratorHandlers(parts),
      ),
    ],
    async publishPolicy(bundle) {
      const policy = await policies.publish(bundle).catch((error: unknown) => {
        if (toPhaselockError(error).isRefusal) metrics.bundleRefused();
        throw error;
      });
      telemetry.log.info({ version: policy.version, digest: policy.digest }, 'policy bundle accepted');
    },
    async ready() {
      await policies.newest();
    },
    async stop() {
      await Promise.all([sweeper.stop(), checkpointer.stop()]);
    },
  };
}
