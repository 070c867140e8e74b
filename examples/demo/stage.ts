// What the demo runs on: real processes on loopback, under the starter policy, in folders that go when it ends.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect, connectOrchestrator } from 'phaselock/client';
import { devId } from '../../src/cli/dev/installation.js';
import { readKeys } from '../../src/cli/evidence/files.js';
import { startPostgres } from '../../test/support/postgres.js';
import { startRedis } from '../../test/support/redis.js';
import { scratchFolder } from '../../test/support/server-process.js';
import { startStack, type Daemon } from '../../test/support/stack.js';
import { startVault } from '../../test/support/vault.js';
import { startPaymentsApi } from '../payments-api.js';

const STARTER = new URL('../../templates/policy.yaml', import.meta.url);

async function productionBackEnds(key: string) {
  console.log('Starting Redis, PostgreSQL and Vault, with two brokers, two gateways and two sidecars.');
  const [redis, postgres, vault] = [await startRedis(), await startPostgres(), await startVault()];
  const stored = await fetch(`${vault.url}/v1/secret/data/payments-key`, {
    method: 'POST',
    headers: { 'x-vault-token': vault.rootToken },
    body: JSON.stringify({ data: { value: key } }),
  });
  if (!stored.ok) throw new Error(`Vault answered ${stored.status}`);
  const tokenFile = join(scratchFolder('demo'), 'vault-token');
  writeFileSync(tokenFile, vault.rootToken);
  const database = { postgres: { url: await postgres.createDatabase() } };
  const settings = {
    replicas: { gateway: 2, broker: 2, sidecar: 2 },
    gateway: { database, secrets: { vault: { url: vault.url, auth: { method: 'token', tokenFile } } } },
    broker: { database },
    sidecar: { store: { redis: redis.config } },
  };
  return { servers: [redis, postgres, vault], settings };
}

function embeddedBackEnds(key: string) {
  console.log('Starting a broker, a gateway and a sidecar, on SQLite and a secret file.');
  return { servers: [], settings: { secrets: { 'payments-key': key } } };
}

export async function startStage(production: boolean) {
  const key = `demo-${randomBytes(12).toString('hex')}`;
  const { servers, settings } = production ? await productionBackEnds(key) : embeddedBackEnds(key);
  const api = await startPaymentsApi({ key });
  const stack = await startStack({ policy: readFileSync(STARTER, 'utf8').replace('8089', api.port), ...settings });

  const reach = (workload: string, daemons: Daemon[]) => ({
    address: daemons.map(({ address }) => address),
    serverId: devId(daemons[0].role),
    identity: stack.installation.identity(workload),
    env: {},
  });
  const orchestrator = await connectOrchestrator({ ...reach('orchestrator', stack.brokers), tenant: 'acme' });
  const pods = await Promise.all(stack.sidecars.map((sidecar) => connect(reach('agent', [sidecar]))));
  const publicKeys = await readKeys(stack.installation.path('keys', 'trust.json'));
  const stop = async () => {
    await Promise.all([orchestrator, ...pods].map((client) => client.close()));
    await stack.stop();
    await Promise.all([api, ...servers].map(async (server) => server.stop()));
  };
  return { production, key, api, stack, orchestrator, pods, agentId: devId('agent'), publicKeys, stop };
}

export type Stage = Awaited<ReturnType<typeof startStage>>;
