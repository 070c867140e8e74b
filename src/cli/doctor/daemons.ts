import { readFile } from 'node:fs/promises';
import type { z } from 'zod';
import { BROKER_SCHEMA } from '../../broker/schema.js';
import { openContextStore } from '../../context/store/open.js';
import { CONTEXT_SCHEMA } from '../../context/store/sqlite.js';
import { readClock } from '../../database/clock.js';
import type { Reader, Schema } from '../../database/database.js';
import type { DatabaseConfig } from '../../database/open.js';
import { GATEWAY_SCHEMA } from '../../gateway/schema.js';
import { openSecretManager } from '../../gateway/secrets/open.js';
import { AuthorityServiceDefinition } from '../../gen/phaselock/v1/authority.js';
import { GatewayServiceDefinition } from '../../gen/phaselock/v1/gateway.js';
import { matchesId } from '../../identity/spiffe-id.js';
import type { VerifiedPolicy } from '../../policy/bundle.js';
import { LEDGER_SCHEMA } from '../../sidecar/transitions/ledger.js';
import { clockOffset } from '../../telemetry/probes.js';
import { readConfiguration, type ConfigurationFlags } from '../configuration.js';
import { BROKER_KEYS, daemon as brokerDaemon } from '../daemons/broker.js';
import type { CommonSettings } from '../daemons/daemon.js';
import { daemon as gatewayDaemon, GATEWAY_KEYS } from '../daemons/gateway.js';
import { daemon as sidecarDaemon } from '../daemons/sidecar.js';
import { checkClock, checkDatabase, checkIdentity, checkPeer, checkPolicy, PATIENCE } from './checks.js';
import type { Examination } from './examination.js';
import { checkOwnKeys, checkTrust } from './keys.js';

const HERE = "this machine's clock";
const AUTHORITY = "the broker's database";

async function checkBasics<Settings extends CommonSettings>(
  exam: Examination,
  schema: z.ZodType<Settings>,
  flags: ConfigurationFlags,
) {
  const mend =
    'Give the doctor the same --config, --set and PHASELOCK__ variables as the daemon, and correct what is named.';
  const config = await exam.check('configuration', mend, async () => ({
    value: await readConfiguration(schema, flags),
    detail: 'valid',
  }));
  if (!config) return undefined;
  const identity = await checkIdentity(exam, config.identity);
  const keys = await checkTrust(exam, config.trust.keys);
  return { config, identity, trusted: keys?.entries, trust: keys && { ...config.trust, keys: keys.ring } };
}

/** Also returns how far the database's clock is ahead of this machine's. */
async function checkOwnDatabase(exam: Examination, config: DatabaseConfig, schema: Schema) {
  const database = await checkDatabase(exam, 'database', config, schema);
  if ('sqlite' in config) return { database, offset: 0 };
  const offset = database && (await clockOffset(() => readClock(database)));
  if (offset !== undefined) await checkClock(exam, HERE, 'the database', -offset);
  return { database, offset };
}

export async function gateway(exam: Examination, flags: ConfigurationFlags): Promise<void> {
  const { config, trusted } = (await checkBasics(exam, gatewayDaemon.schema, flags)) ?? {};
  if (!config) return;
  await checkOwnKeys(exam, config.keys, GATEWAY_KEYS, trusted);
  await checkOwnDatabase(exam, config.database, GATEWAY_SCHEMA);
  const mend = config.secrets.vault
    ? "See that Vault is reachable and unsealed, and that the gateway's login is valid."
    : 'Mount the secrets at `secrets.directory`, readable by this user.';
  await exam.check('secrets', mend, async () => {
    await exam.own(await openSecretManager(config.secrets, { warn() {} })).check();
    return { detail: `${config.secrets.directory ?? 'Vault'} can be used` };
  });
}

async function checkRollout(exam: Examination, database: Reader, { version, digest }: VerifiedPolicy): Promise<void> {
  await exam.check('rollout', "Raise the policy's `version` above the one in force, and sign it again.", async () => {
    const [newest] = await database.query<{ version: number; digest: string }>(
      'SELECT version, digest FROM policies ORDER BY version DESC LIMIT 1',
    );
    if (newest?.digest === digest) return { detail: `version ${version} is in force` };
    if (newest && version <= newest.version) {
      throw new Error(`the file has version ${version}, and another policy with version ${newest.version} is in force`);
    }
    return { detail: `no broker has loaded version ${version} yet`, warning: 'If a broker is running, read its log.' };
  });
}

export async function broker(exam: Examination, flags: ConfigurationFlags): Promise<void> {
  const { config, identity, trusted, trust } = (await checkBasics(exam, brokerDaemon.schema, flags)) ?? {};
  if (!config) return;
  await checkOwnKeys(exam, config.keys, BROKER_KEYS, trusted);
  const { database, offset } = await checkOwnDatabase(exam, config.database, BROKER_SCHEMA);
  const policy = trust && (await checkPolicy(exam, trust, () => readFile(config.policy, 'utf8')));
  if (database && policy) await checkRollout(exam, database, policy);
  if (!identity) return;
  const journal = await checkPeer(
    exam,
    identity,
    { role: 'gateway', list: 'brokers', ...config.gateway },
    async (connection) => {
      const client = connection.service(GatewayServiceDefinition);
      await client.readJournalClock({}, PATIENCE);
      return clockOffset(async () => (await client.readJournalClock({}, PATIENCE)).now);
    },
  );
  if (journal !== undefined && offset !== undefined)
    await checkClock(exam, "the gateway's journal", AUTHORITY, journal - offset);
}

export async function sidecar(exam: Examination, flags: ConfigurationFlags): Promise<void> {
  const { config, identity, trust } = (await checkBasics(exam, sidecarDaemon.schema, flags)) ?? {};
  if (!config) return;
  await checkDatabase(exam, 'ledger', { sqlite: config.ledger }, LEDGER_SCHEMA);
  let store: number | undefined;
  if ('sqlite' in config.store) {
    await checkDatabase(exam, 'store', config.store, CONTEXT_SCHEMA);
  } else {
    const mend =
      'Check the server, the URL, and the password and CA files. Its user needs the rights in deploy/redis-acl.txt.';
    store = await exam.check('store', mend, async () => {
      const redis = exam.own(await openContextStore(config.store));
      await redis.peek('0'.repeat(64));
      return { value: await clockOffset(() => redis.now()), detail: 'Redis runs scripts for this user' };
    });
  }
  if (!identity) return;
  await exam.check('agents', 'Give the agent an identity of its own, and list that in `agents`.', async () => {
    if (config.agents.every((pattern) => !pattern.includes('*') && matchesId(pattern, identity.id))) {
      throw new Error("`agents` names only the sidecar's own identity, which it never serves");
    }
    return { detail: config.agents.join(', ') };
  });
  const authority = await checkPeer(
    exam,
    identity,
    { role: 'broker', list: 'sidecars', ...config.broker },
    async (connection) => {
      const client = connection.service(AuthorityServiceDefinition);
      const { bundle } = await client.getPolicy({ digest: '' }, PATIENCE);
      return { bundle, offset: await clockOffset(async () => (await client.readClock({}, PATIENCE)).now) };
    },
  );
  if (!authority) return;
  if (trust) await checkPolicy(exam, trust, async () => authority.bundle);
  await checkClock(exam, HERE, AUTHORITY, -authority.offset);
  if (store !== undefined) await checkClock(exam, "Redis's clock", AUTHORITY, store - authority.offset);
}
