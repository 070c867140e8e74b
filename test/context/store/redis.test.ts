import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { openContextStore, storeConfig } from '../../../src/context/store/open.js';
import type { ContextStore } from '../../../src/context/store/store.js';
import { requireProgram } from '../../support/programs.js';
import { startRedis, startRedisCluster, startRedisSentinel, type RedisNode } from '../../support/redis.js';
import { eventually } from '../../support/server-process.js';
import { newScope, storeContract } from './contract.js';

const DEPLOYMENTS = [
  ['Redis with TLS', 'redis-server', () => startRedis({ tls: true })],
  ['Redis Sentinel with TLS', 'redis-server', () => startRedisSentinel({ tls: true })],
  ['Redis Cluster with TLS', 'redis-server', () => startRedisCluster({ tls: true })],
  ['Valkey', 'valkey-server', () => startRedis({ program: 'valkey-server' })],
] as const;

for (const [title, program, start] of DEPLOYMENTS) {
  describe(`context store on ${title}`, () => {
    let deployment: { nodes: RedisNode[]; config: object; stop(): Promise<unknown> };
    const stores: ContextStore[] = [];
    before(async function () {
      await requireProgram(this, program);
      deployment = await start();
      const config = storeConfig.parse({ redis: { ...deployment.config, timeoutMs: 30_000 } });
      stores.push(await openContextStore(config), await openContextStore(config));
      for (const store of stores) await eventually(() => store.peek(newScope()));
    });
    after(async () => {
      await Promise.all(stores.map((store) => store.close()));
      await deployment?.stop();
    });

    /** The node that holds a scope, and the keys that it has for it. */
    async function locate(scope: string): Promise<[RedisNode, string[]]> {
      // A replica may lag, so only the primary counts.
      for (const node of 'sentinel' in deployment ? deployment.nodes.slice(0, 1) : deployment.nodes) {
        const keys = await node.command('KEYS', `*${scope}*`);
        if (keys.length > 0) return [node, keys];
      }
      return [deployment.nodes[0], []];
    }
    const damage =
      (command: string, key: string, ...args: string[]) =>
      async (scope: string) =>
        (await locate(scope))[0].command(command, `phaselock:default:{${scope}}:${key}`, ...args);

    storeContract(() => ({
      stores: [stores[0], stores[1]],
      pass: sleep,
      async lifetimes(scope) {
        const [node, keys] = await locate(scope);
        return Promise.all(keys.map((key) => node.command('PTTL', key)));
      },
      damages: [
        damage('SET', 'state', 'text'),
        damage('SET', 'items', 'text'),
        damage('HDEL', 'state', 'outbox'),
        damage('HSET', 'state', 'revision', '1.5', 'sequence', 'nan'),
        damage('ZADD', 'items', '2', 'short'),
        damage('PERSIST', 'state'),
      ],
    }));

    it('[R14] needs no right that the shipped ACL withholds', async () => {
      for (const node of deployment.nodes) assert.deepEqual(await node.command('ACL', 'LOG'), []);
    });
  });
}
