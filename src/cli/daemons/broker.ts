import { z } from 'zod';
import { roleHolders } from '../../broker/access.js';
import { tenantLimits } from '../../broker/admission.js';
import { createBroker } from '../../broker/broker.js';
import { BROKER_SCHEMA } from '../../broker/schema.js';
import { hasReason } from '../../core/errors.js';
import { followFiles } from '../../core/periodic.js';
import { databaseConfig, openDatabase } from '../../database/open.js';
import { GatewayServiceDefinition } from '../../gen/phaselock/v1/gateway.js';
import { commonSettings, defineDaemon, path, peer, unreadable } from './daemon.js';

const settings = z.strictObject({
  ...commonSettings('127.0.0.1:7610', '127.0.0.1:7611'),
  keys: path,
  /** The signed bundle. */
  policy: path,
  database: databaseConfig,
  gateway: peer,
  orchestrators: roleHolders,
  sidecars: roleHolders,
  tenantLimits: tenantLimits.prefault({}),
});

export const BROKER_KEYS = ['broker-signing', 'pepper', 'wrap'] as const;

export const daemon = defineDaemon('broker', settings, async (config, host) => {
  const { log } = host.telemetry;
  const broker = host.own(
    createBroker({
      ...config,
      keys: await host.followKeys(config.keys, BROKER_KEYS),
      database: host.own(await openDatabase(config.database, BROKER_SCHEMA)),
      gateway: host.dial(config.gateway, 'GATEWAY_UNAVAILABLE').service(GatewayServiceDefinition),
      trust: host.trust,
      telemetry: host.telemetry,
    }),
  );
  const onError = (err: unknown) =>
    log.error({ err, file: config.policy }, 'the policy bundle was refused; the one in force stays');
  // A replica whose mount lags behind another's must still start, and the database already holds the newer bundle.
  const publish = ([bundle]: Buffer[]) =>
    broker.publishPolicy(String(bundle)).catch((error: unknown) => {
      if (!hasReason(error, 'POLICY_ROLLED_BACK')) throw error;
      onError(error);
    });
  host.own(await followFiles([config.policy], publish, onError).catch(unreadable('policy bundle')));
  return broker;
});
