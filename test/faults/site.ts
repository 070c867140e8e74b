// One installation under test: its servers, its daemons with the saboteur inside, and the tool.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startPostgres } from '../support/postgres.js';
import { startRedisSentinel } from '../support/redis.js';
import { scratchFolder } from '../support/server-process.js';
import { PHASELOCK, startStack } from '../support/stack.js';
import { startVault } from '../support/vault.js';
import { Supervised } from './supervised.js';
import { startTool } from './tool.js';

export const TENANTS = ['north', 'south', 'west'];
export const POLICY = readFileSync(new URL('policy.yaml', import.meta.url), 'utf8');
export const credentialOf = (tenant: string) => `credential_of_${tenant}`;
export const SECRETS = Object.fromEntries(TENANTS.map((tenant) => [`${tenant}-key`, credentialOf(tenant)]));

/** `replicated` is two of each daemon on Redis with Sentinel, PostgreSQL and Vault. `sqlite` is one pod's worth. */
export type Arrangement = 'replicated' | 'sqlite';

async function startServers() {
  // Retention runs every few seconds in a soak, and vacuuming must keep step.
  const settings = { autovacuum_naptime: '5s' };
  const [postgres, redis, vault] = await Promise.all([startPostgres({ settings }), startRedisSentinel(), startVault()]);
  async function askVault(path: string, body: object) {
    const request = { method: 'POST', headers: { 'x-vault-token': vault.rootToken }, body: JSON.stringify(body) };
    const response = await fetch(`${vault.url}/v1/${path}`, request);
    assert.ok(response.ok, await response.text());
  }
  async function fillVault() {
    for (const [path, value] of Object.entries(SECRETS)) await askVault(`secret/data/${path}`, { data: { value } });
  }
  await fillVault();
  const tokenFile = join(scratchFolder('faults'), 'token');
  writeFileSync(tokenFile, vault.rootToken);
  const database = { postgres: { url: postgres.url, poolSize: 6 } };
  const secrets = { vault: { url: vault.url, auth: { method: 'token', tokenFile } }, cache: '100ms' };
  const stack = {
    replicas: { sidecar: 2, broker: 2, gateway: 2 },
    broker: { database },
    gateway: { database, secrets },
    sidecar: { store: { redis: redis.config } },
  };
  return { postgres, redis, vault, askVault, fillVault, stack };
}

export interface SiteOptions {
  arrangement: Arrangement;
  /** The command to run, if not the one in dist/. */
  main?: string;
  policy?: string;
}

export async function startSite({ arrangement, main = PHASELOCK, policy = POLICY }: SiteOptions) {
  const tool = await startTool();
  const servers = arrangement === 'replicated' ? await startServers() : undefined;
  const layout = servers?.stack ?? {
    replicas: { sidecar: 2 },
    sidecar: { store: { sqlite: join(scratchFolder('faults'), 'contexts.db') } },
  };
  const saboteur = new URL(`saboteur.js?${arrangement}`, import.meta.url);
  const stack = await startStack({
    ...layout,
    policy: policy.replace('8089', String(tool.port)),
    secrets: SECRETS,
    sidecar: { ...layout.sidecar, choreInterval: '250ms' },
    program: ['--import', saboteur.href, main],
  });
  const daemons = [...stack.sidecars, ...stack.brokers, ...stack.gateways].map((daemon) => new Supervised(daemon));
  return {
    ...stack,
    servers,
    tool,
    daemons,
    replicasOf: (role: string) => daemons.filter(({ daemon }) => daemon.role === role),
    async stop() {
      await Promise.all(daemons.map((daemon) => daemon.release()));
      await stack.stop();
      tool.stop();
      await Promise.all([servers?.postgres.stop(), servers?.redis.stop(), servers?.vault.stop()]);
    },
  };
}

export type Site = Awaited<ReturnType<typeof startSite>>;
