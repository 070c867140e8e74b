import { z } from 'zod';
import { databaseConfig, openDatabase } from '../../database/open.js';
import { createGateway } from '../../gateway/gateway.js';
import { GATEWAY_SCHEMA } from '../../gateway/schema.js';
import { openSecretManager, secretsConfig } from '../../gateway/secrets/open.js';
import { idPattern } from '../../identity/spiffe-id.js';
import { commonSettings, defineDaemon, path } from './daemon.js';

const settings = z.strictObject({
  ...commonSettings('127.0.0.1:7620', '127.0.0.1:7621'),
  keys: path,
  database: databaseConfig,
  secrets: secretsConfig,
  brokers: z.array(idPattern).min(1),
});

export const GATEWAY_KEYS = ['gateway-signing', 'seal'] as const;

export const daemon = defineDaemon('gateway', settings, async (config, host) =>
  createGateway({
    keys: await host.followKeys(config.keys, GATEWAY_KEYS),
    database: host.own(await openDatabase(config.database, GATEWAY_SCHEMA)),
    secrets: host.own(await openSecretManager(config.secrets, host.telemetry.log)),
    brokers: config.brokers,
    trust: host.trust,
    telemetry: host.telemetry,
  }),
);
