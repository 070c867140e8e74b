import { z } from 'zod';
import { openContextStore, storeConfig } from '../../context/store/open.js';
import { isLoopback, parseAddress } from '../../core/address.js';
import { byteSize, duration } from '../../core/units.js';
import { openSqlite } from '../../database/sqlite.js';
import { AuthorityServiceDefinition } from '../../gen/phaselock/v1/authority.js';
import { idPattern } from '../../identity/spiffe-id.js';
import { createSidecar } from '../../sidecar/sidecar.js';
import { LEDGER_SCHEMA } from '../../sidecar/transitions/ledger.js';
import { address, commonSettings, defineDaemon, path, peer } from './daemon.js';

function isLocal(listen: string): boolean {
  const parsed = parseAddress(listen);
  return 'path' in parsed || isLoopback(parsed.host);
}

const settings = z.strictObject({
  ...commonSettings('127.0.0.1:7600', '127.0.0.1:7601'),
  listen: address.refine(isLocal, 'must be a loopback address or a unix socket').default('127.0.0.1:7600'),
  agents: z.array(idPattern).min(1),
  broker: peer,
  store: storeConfig,
  /** The SQLite file of the transition ledger. */
  ledger: path,
  /** How much decrypted context is kept between calls. */
  cacheSize: byteSize.pipe(z.number().positive()).prefault('64MiB'),
  choreInterval: duration.pipe(z.number().positive()).prefault('2s'),
});

export const daemon = defineDaemon('sidecar', settings, async (config, host) => {
  const sidecar = createSidecar({
    self: host.identity,
    agents: config.agents,
    broker: host.dial(config.broker, 'BROKER_UNAVAILABLE').service(AuthorityServiceDefinition),
    store: host.own(await openContextStore(config.store)),
    ledger: host.own(await openSqlite(config.ledger, LEDGER_SCHEMA, { logPages: 256 })),
    trust: host.trust,
    cacheBytes: config.cacheSize,
    choreIntervalMs: config.choreInterval,
    telemetry: host.telemetry,
  });
  // What a crash left open is settled at once, but a broker that is down must not keep the sidecar from starting.
  sidecar.doChores().catch((err: unknown) => host.telemetry.log.warn({ err }, 'chores are put off'));
  return sidecar;
});
