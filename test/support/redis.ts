// Real Redis servers. Their `config` is the value of a store's `redis` setting, and logs in under the shipped ACL.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { freePort } from './ports.js';
import { programPath } from './programs.js';
import { serverCertificate } from './server-certificate.js';
import { eventually, scratchFolder, startServer, type ServerProcess } from './server-process.js';

export interface RedisOptions {
  program?: 'redis-server' | 'valkey-server';
  tls?: boolean;
  /** More lines for the data nodes' configuration file. */
  settings?: string[];
}

export interface RedisNode extends ServerProcess {
  port: number;
  url: string;
  /** Runs one command with every right. */
  command(name: string, ...args: (string | number | Buffer)[]): Promise<any>;
}

const shippedAcl = (name: string) => readFileSync(new URL(`../../deploy/${name}`, import.meta.url), 'utf8').trim();

/** What the nodes of one deployment share. */
async function deployment({ program = 'redis-server', tls, settings = [] }: RedisOptions) {
  const [password, adminPassword] = [randomUUID(), randomUUID()];
  const passwordFile = join(scratchFolder('redis'), 'password');
  writeFileSync(passwordFile, `${password}\n`);
  const certificate = tls ? await serverCertificate() : undefined;
  const listen = (port: number) =>
    certificate
      ? ['port 0', `tls-port ${port}`, `tls-key-file ${certificate.key}`, 'tls-auth-clients no']
          .concat([`tls-cert-file ${certificate.cert}`, `tls-ca-cert-file ${certificate.cert}`])
          .concat(['tls-replication yes', 'tls-cluster yes'])
      : [`port ${port}`];

  async function start(lines: string[], flags: string[] = []): Promise<RedisNode> {
    const [folder, port] = [scratchFolder('redis'), await freePort()];
    const common = ['bind 127.0.0.1', `requirepass ${adminPassword}`, ...listen(port)];
    writeFileSync(join(folder, 'redis.conf'), [...common, ...lines, ''].join('\n'));
    const launch = { cwd: folder, ready: /Ready to accept connections|\+monitor/ };
    const server = await startServer(await programPath(program), [join(folder, 'redis.conf'), ...flags], launch);
    async function command(name: string, ...args: (string | number | Buffer)[]) {
      const secure = certificate && { ca: readFileSync(certificate.cert) };
      const options = { password: adminPassword, tls: secure, protocol: 2 as const, retryStrategy: () => null };
      const client = new Redis(port, '127.0.0.1', options).on('error', () => {});
      return client.call(name, ...args).finally(() => client.disconnect());
    }
    return { ...server, port, url: `${tls ? 'rediss' : 'redis'}://phaselock@127.0.0.1:${port}`, command };
  }

  const data = ['save ""', 'appendonly yes', 'repl-diskless-sync-delay 0', `masterauth ${adminPassword}`, ...settings];
  return {
    access: { passwordFile, ...(certificate && { caFile: certificate.cert }) },
    adminPassword,
    startData: (...lines: string[]) => start([`${shippedAcl('redis-acl.txt')} >${password}`, ...data, ...lines]),
    startSentinel: (...lines: string[]) =>
      start([`${shippedAcl('redis-sentinel-acl.txt')} >${password}`, ...lines], ['--sentinel']),
  };
}

const stopAll = (nodes: RedisNode[]) => () => Promise.all(nodes.map((node) => node.stop()));

/** One server, whose data survives a restart. */
export async function startRedis(options: RedisOptions = {}) {
  const { access, startData } = await deployment(options);
  const node = await startData();
  return { ...node, nodes: [node], config: { url: node.url, ...access } };
}

/** A primary (the first of `nodes`), its replica and one Sentinel, which announces the primary as `host`. */
export async function startRedisSentinel({ host = '127.0.0.1', ...options }: RedisOptions & { host?: string } = {}) {
  const { access, adminPassword, startData, startSentinel } = await deployment(options);
  const primary = await startData();
  const replica = await startData(`replicaof 127.0.0.1 ${primary.port}`);
  await eventually(async () => assert.match(await primary.command('INFO', 'replication'), /state=online/));
  const sentinel = await startSentinel(
    `sentinel monitor main ${host} ${primary.port} 1`,
    `sentinel auth-pass main ${adminPassword}`,
    'sentinel down-after-milliseconds main 3000',
    'sentinel failover-timeout main 5000',
  );
  await eventually(async () => assert.ok((await sentinel.command('SENTINEL', 'replicas', 'main'))[0].includes('ok')));
  const login = { master: 'main', user: 'phaselock', passwordFile: access.passwordFile };
  const config = { url: [sentinel.url], sentinel: login, ...access };
  return { nodes: [primary, replica], sentinel, config, stop: stopAll([sentinel, primary, replica]) };
}

/**
 * `size` primaries that share the slots evenly and announce themselves as `host`. With `replica`, the first has one.
 */
export async function startRedisCluster({
  size = 3,
  host = '127.0.0.1',
  replica = false,
  ...options
}: RedisOptions & { size?: number; host?: string; replica?: boolean } = {}) {
  const { access, startData } = await deployment(options);
  const length = size + Number(replica);
  const busPort = await freePort(length);
  const nodes = await Promise.all(
    Array.from({ length }, (_, index) =>
      startData('cluster-enabled yes', `cluster-port ${busPort + index}`, `cluster-announce-ip ${host}`),
    ),
  );
  const firstSlot = (index: number) => Math.floor((16384 * index) / size);
  for (const [index, node] of nodes.entries()) {
    if (index < size) await node.command('CLUSTER', 'ADDSLOTSRANGE', firstSlot(index), firstSlot(index + 1) - 1);
    if (index > 0) await node.command('CLUSTER', 'MEET', '127.0.0.1', nodes[0].port, busPort);
  }
  if (replica) {
    await eventually(async () =>
      nodes[size].command('CLUSTER', 'REPLICATE', await nodes[0].command('CLUSTER', 'MYID')),
    );
  }
  for (const node of nodes) {
    await eventually(async () => assert.match(await node.command('CLUSTER', 'INFO'), /cluster_state:ok/));
    if (replica) await eventually(async () => assert.match(await node.command('CLUSTER', 'NODES'), /slave/));
  }
  return { nodes, config: { url: nodes.map((node) => node.url), cluster: true, ...access }, stop: stopAll(nodes) };
}
