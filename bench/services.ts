// The servers that Phaselock and its peers share in one run, each a process of its own on loopback.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Pool } from 'undici';
import { freePort } from '../test/support/ports.js';
import { startPostgres } from '../test/support/postgres.js';
import { programPath } from '../test/support/programs.js';
import { startRedis } from '../test/support/redis.js';
import { serverCertificate } from '../test/support/server-certificate.js';
import { eventually, scratchFolder, startServer } from '../test/support/server-process.js';

export const SECRET_PATH = 'bench-key';

export type Certificate = { cert: string; key: string };

/** A keep-alive JSON client that throws on any status but success. */
export function httpsClient(origin: string, { cert, key }: Certificate) {
  const pool = new Pool(origin, {
    connect: { ca: readFileSync(cert), cert: readFileSync(cert), key: readFileSync(key) },
    keepAliveTimeout: 600_000,
  });
  return async (method: string, path: string, headers: Record<string, string> = {}, json?: object): Promise<any> => {
    const { statusCode, body } = await pool.request({ method, path, headers, body: json && JSON.stringify(json) });
    const reply = await body.text();
    if (statusCode >= 300) throw new Error(`${method} ${path}: ${statusCode} ${reply}`);
    return reply && JSON.parse(reply);
  };
}

export async function startVaultProgram(command: 'server' | 'proxy', folder: string, config: object, ready: RegExp) {
  const file = join(folder, `${command}.json`);
  writeFileSync(file, JSON.stringify(config));
  return startServer(await programPath('vault'), [command, `-config=${file}`], {
    ready,
    env: { PATH: process.env.PATH, HOME: folder },
  });
}

/** Vault as it runs in production: raft storage, TLS and a file audit device. */
async function startRaftVault(certificate: Certificate, apiKey: string) {
  const [folder, port] = [scratchFolder('vault'), await freePort(2)];
  const url = `https://127.0.0.1:${port}`;
  const config = {
    storage: { raft: { path: folder, node_id: 'bench' } },
    listener: { tcp: { address: `127.0.0.1:${port}`, tls_cert_file: certificate.cert, tls_key_file: certificate.key } },
    api_addr: url,
    cluster_addr: `https://127.0.0.1:${port + 1}`,
    disable_mlock: true,
  };
  await startVaultProgram('server', folder, config, /Vault server started/);
  const call = httpsClient(url, certificate);
  const { keys, root_token } = await call('PUT', '/v1/sys/init', {}, { secret_shares: 1, secret_threshold: 1 });
  await call('PUT', '/v1/sys/unseal', {}, { key: keys[0] });
  const asRoot = (path: string, json: object) =>
    eventually(() => call('POST', `/v1/${path}`, { 'x-vault-token': root_token }, json));
  await asRoot('sys/mounts/secret', { type: 'kv', options: { version: '2' } });
  await asRoot(`secret/data/${SECRET_PATH}`, { data: { value: apiKey } });
  await asRoot('sys/audit/file', { type: 'file', options: { file_path: join(folder, 'audit.log') } });
  await asRoot('sys/policies/acl/reader', { policy: 'path "secret/data/*" { capabilities = ["read"] }' });
  const { auth } = await asRoot('auth/token/create', { policies: ['reader'], ttl: '24h' });
  const tokenFile = join(folder, 'token');
  writeFileSync(tokenFile, auth.client_token);
  return { url, tokenFile };
}

export async function startServices() {
  const certificate = await serverCertificate();
  const apiKey = `key_${randomBytes(18).toString('hex')}`;
  const port = await freePort();
  const tool = [
    fileURLToPath(new URL('tool-server.ts', import.meta.url)),
    String(port),
    certificate.cert,
    certificate.key,
    apiKey,
  ];
  const [vault, postgres, redis] = await Promise.all([
    startRaftVault(certificate, apiKey),
    startPostgres(),
    startRedis({ tls: true }),
    startServer(process.execPath, ['--import', 'tsx', ...tool], { ready: /listening/ }),
  ]);
  return { certificate, toolUrl: `https://127.0.0.1:${port}`, vault, postgres, redis };
}

export type Services = Awaited<ReturnType<typeof startServices>>;

export const CHARGE = { customer: 'cus_4821', amount: 1250, currency: 'eur' };
