import { createConnection, isIP, type Socket } from 'node:net';
import { AbstractConnector, Cluster, Redis, type RedisOptions } from 'ioredis';
import { isLoopback } from '../../core/address.js';
import { type Credentials } from '../../database/server-access.js';
import { urlsOf, type RedisConfig } from './redis-config.js';
import { SCRIPTS } from './redis-scripts.js';

const scripts = Object.fromEntries(Object.entries(SCRIPTS).map(([name, lua]) => [name, { lua, numberOfKeys: 3 }]));

const backOff = (attempt: number): number => Math.min(50 * attempt, 1000);

function requireLoopback(host: string): void {
  if (!isLoopback(host)) throw new Error('PLAINTEXT_BEYOND_LOOPBACK a node was announced that needs rediss://');
}

/** Dials the nodes that a cluster announces or redirects to, if they are on loopback. */
class LoopbackConnector extends AbstractConnector {
  readonly #address: { host: string; port: number };

  constructor(options: unknown) {
    super(0);
    this.#address = options as { host: string; port: number };
  }

  async connect(): Promise<Socket> {
    const { host, port } = this.#address;
    requireLoopback(host);
    return (this.stream = createConnection({ host, port }));
  }
}

/**
 * A client that reconnects for ever and never sends a command twice: by then another sidecar may have built on the first
 * run, and the second would report a conflict for a write that stands.
 */
export function createClient(config: RedisConfig, credentials: Credentials): Redis | Cluster {
  const { sentinel, timeoutMs } = config;
  const urls = urlsOf(config);
  const [first] = urls;
  const addresses = urls.map(({ host, port }) => ({ host, port: port ?? (sentinel ? 26379 : 6379) }));
  const ownName = first && !sentinel && !config.cluster && !isIP(first.host) ? first.host : undefined;
  const tls =
    first?.scheme === 'rediss'
      ? { secureContext: credentials.secureContext, servername: config.serverName ?? ownName, rejectUnauthorized: true }
      : undefined;
  const loopbackOnly = !tls && !config.unsafePlaintext;
  const node = {
    username: first?.user,
    password: credentials.password ?? first?.password,
    tls,
    protocol: 2,
    disableClientInfo: true,
    maintNotifications: 'disabled',
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    connectTimeout: timeoutMs,
    commandTimeout: timeoutMs,
    socketTimeout: timeoutMs,
    disconnectTimeout: 0,
  } satisfies RedisOptions;

  if (config.cluster) {
    return new Cluster(addresses, {
      scripts,
      redisOptions: { ...node, ...(loopbackOnly && { Connector: LoopbackConnector }) },
      // Certificates are checked against names, so those stay unresolved.
      dnsLookup: (host, found) => found(null, host),
      clusterRetryStrategy: backOff,
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      commandTimeoutIncludesOfflineQueue: true,
      slotsRefreshTimeout: timeoutMs,
    });
  }
  const single = {
    ...node,
    scripts,
    enableOfflineQueue: false,
    retryStrategy: backOff,
    // The primary has become a replica: look it up again.
    reconnectOnError: (error) => error.message.includes('READONLY'),
  } satisfies RedisOptions;
  if (!sentinel) return new Redis({ ...single, ...addresses[0] });
  return new Redis({
    ...single,
    sentinels: addresses,
    name: sentinel.master,
    sentinelUsername: sentinel.user,
    sentinelPassword: credentials.sentinelPassword,
    sentinelTLS: tls,
    enableTLSForSentinelMode: true,
    sentinelCommandTimeout: timeoutMs,
    sentinelRetryStrategy: backOff,
    sentinelReconnectStrategy: backOff,
    failoverDetector: true,
    natMap: (announced) => {
      if (loopbackOnly) requireLoopback(announced.slice(0, announced.lastIndexOf(':')));
      return null;
    },
  });
}
