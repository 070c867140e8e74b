import { setTimeout as sleep } from 'node:timers/promises';
import { fail } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import { repeat } from '../core/periodic.js';
import { readClock } from '../database/clock.js';
import type { Database } from '../database/database.js';
import { GatewayServiceDefinition } from '../gen/phaselock/v1/gateway.js';
import { matchesId, type SpiffeId } from '../identity/spiffe-id.js';
import type { PolicyTrust } from '../policy/bundle.js';
import { bind, type Service } from '../rpc/service.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Egress } from './egress/egress.js';
import { SYSTEM_NETWORK, type Network } from './egress/guard.js';
import { Executor } from './executor.js';
import { Journal } from './journal.js';
import { Monitor } from './monitor.js';
import { blankOldResults } from './retention.js';
import type { SecretManager } from './secrets/manager.js';

export interface GatewayOptions {
  readonly database: Database;
  /** The gateway's own private keys: `gateway-signing` and `seal`. */
  readonly keys: KeyRing;
  /** Its keys verify the broker's receipts too. */
  readonly trust: PolicyTrust;
  readonly secrets: SecretManager;
  /** SPIFFE ID patterns. Every other caller is denied. */
  readonly brokers: readonly string[];
  readonly telemetry: Telemetry;
  readonly network?: Network;
}

export interface Gateway {
  readonly services: Service[];
  /** Throws unless outcomes can be signed and recorded. A secret manager's outage fails only the calls that need it. */
  ready(): Promise<void>;
  /** Waits for calls in flight. The database and the secret manager stay the caller's to close. */
  stop(): Promise<void>;
}

export function createGateway(options: GatewayOptions): Gateway {
  const { database, keys, trust, secrets, brokers, telemetry, network = SYSTEM_NETWORK } = options;
  const monitor = new Monitor(telemetry);
  monitor.watch(database, secrets);
  const journal = new Journal(database, keys, (reservation, ending) => monitor.ended(reservation, ending));
  const egress = new Egress(network);
  const executor = new Executor({ journal, egress, keys, trust, secrets, monitor });

  const warn = (err: unknown) => telemetry.log.warn({ err }, 'the journal could not be kept up');
  const chores = [repeat(1000, () => journal.catchUp(), warn), repeat(60_000, () => blankOldResults(database), warn)];

  // A call goes on to its recorded end even if its caller has gone.
  let running = 0;
  let stopping = false;

  const authorize = (peer: SpiffeId): SpiffeId =>
    brokers.some((pattern) => matchesId(pattern, peer)) ? peer : fail('IDENTITY_DENIED', `${peer} is not a broker`);
  const service = bind(GatewayServiceDefinition, authorize, {
    async execute(request) {
      if (stopping) fail('GATEWAY_UNAVAILABLE', 'the gateway is shutting down');
      running++;
      try {
        return { execution: await executor.execute(request) };
      } finally {
        running--;
      }
    },
    queryReservation: async (request) => ({ execution: await executor.query(request) }),
    readJournalClock: async () => ({ now: await readClock(database) }),
  });

  return {
    services: [service],
    async ready() {
      keys.active('gateway-signing');
      await readClock(database);
    },
    async stop() {
      stopping = true;
      while (running > 0) await sleep(10);
      await Promise.all([...chores.map((chore) => chore.stop()), egress.close()]);
      await journal.catchUp().catch(warn);
    },
  };
}
