import type { ContextStore } from '../context/store/store.js';
import { fail } from '../core/errors.js';
import { repeat } from '../core/periodic.js';
import { TicketVerifier } from '../core/ticket.js';
import type { Database } from '../database/database.js';
import { matchesId, type SpiffeId } from '../identity/spiffe-id.js';
import type { PolicyTrust } from '../policy/bundle.js';
import { PolicyCache } from '../policy/cache.js';
import type { Service } from '../rpc/service.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Authority, type BrokerClient } from './authority.js';
import { doChores } from './chores.js';
import { watchSidecar } from './gauges.js';
import { SidecarMetrics } from './metrics.js';
import type { Parts, Work } from './parts.js';
import { sidecarServices } from './services.js';
import { Sessions } from './sessions.js';
import { Ledger } from './transitions/ledger.js';

const PRUNE_INTERVAL_MS = 60_000;

export interface SidecarOptions {
  /** The sidecar's own identity. */
  readonly self: { readonly id: SpiffeId };
  /** Patterns of the SPIFFE IDs that it serves. */
  readonly agents: readonly string[];
  readonly broker: BrokerClient;
  readonly store: ContextStore;
  /** Opened with LEDGER_SCHEMA. */
  readonly ledger: Database;
  readonly trust: PolicyTrust;
  readonly cacheBytes: number;
  readonly choreIntervalMs: number;
  readonly telemetry: Telemetry;
}

export interface Sidecar {
  readonly services: Service[];
  /** Runs one round of chores now. */
  doChores(): Promise<void>;
  ready(): Promise<void>;
  stop(): Promise<void>;
}

export function createSidecar(options: SidecarOptions): Sidecar {
  const { self, agents, broker, store, trust, telemetry } = options;
  const { log } = telemetry;
  const tickets = new TicketVerifier(trust.keys);
  const policies = new PolicyCache(trust);
  const parts: Parts = {
    store,
    log,
    ledger: new Ledger(options.ledger),
    sessions: new Sessions(options.cacheBytes),
    undelivered: new Map(),
    trusted: trust.keys,
    metrics: new SidecarMetrics(telemetry.registry),
    policy: ({ task: { tenant }, now }, digest) =>
      policies.get({ digest, tenant, now }, async () => (await broker.getPolicy({ digest })).bundle),
  };
  watchSidecar(telemetry.registry, parts, broker);
  const workFor = (session: string, agent = '', ticket = ''): Work => ({
    authority: new Authority(broker, trust.keys, { agent, session, store: store.id }, ticket),
    ...parts,
  });

  const authorize = (peer: SpiffeId): SpiffeId => {
    // Such an agent could call the broker itself and ask for its context's key.
    if (peer === self.id) fail('IDENTITY_DENIED', `the agent has the sidecar's own identity, ${peer}; give it another`);
    if (!agents.some((pattern) => matchesId(pattern, peer)))
      fail('IDENTITY_DENIED', `${peer} is not one of this sidecar's agents`);
    return peer;
  };

  const chores = () => doChores(parts, broker, workFor);
  const onError = (err: unknown) => log.warn({ err }, 'chores are put off');
  const timers = [
    repeat(options.choreIntervalMs, chores, onError),
    repeat(PRUNE_INTERVAL_MS, () => parts.ledger.prune(), onError),
  ];

  return {
    services: sidecarServices(authorize, ({ caller, ticket }) =>
      workFor(tickets.verify(ticket, caller).session, caller, ticket),
    ),
    doChores: chores,
    async ready() {
      await Promise.all([broker.listChores({ store: store.id }), store.peek('0'.repeat(64))]);
    },
    async stop() {
      await Promise.all(timers.map((timer) => timer.stop()));
      await parts.ledger.flush();
    },
  };
}
