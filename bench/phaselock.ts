// Phaselock as its users run it: three processes with default settings, called through the built client.
import assert from 'node:assert/strict';
import { connect, connectOrchestrator, Outcome } from 'phaselock/client';
import { devId } from '../src/cli/dev/installation.js';
import { eventually } from '../test/support/server-process.js';
import { PHASELOCK, startStack } from '../test/support/stack.js';
import { benchPolicy, type PolicyOptions } from './policy.js';
import { CHARGE, type Services } from './services.js';
import { iban, text, type TextKind } from './texts.js';

export interface Variant {
  database?: 'postgres';
  store?: 'sqlite';
  secretCache?: false;
  tokenizer?: string;
}

export async function startPhaselock(services: Services, variant: Variant) {
  const { certificate, vault, redis, postgres } = services;
  const database = variant.database && { database: { postgres: { url: await postgres.createDatabase() } } };
  const secrets = {
    vault: { url: vault.url, caFile: certificate.cert, auth: { method: 'token', tokenFile: vault.tokenFile } },
    ...(variant.secretCache === false && { cache: 0 }),
  };
  const policyFor = (options: PolicyOptions) => benchPolicy(services, { tokenizer: variant.tokenizer, ...options });
  const stack = await startStack({
    policy: policyFor({ window: 200 }),
    // As in the image. It is Node 20's default.
    program: ['--max-semi-space-size=16', PHASELOCK],
    gateway: { ...database, secrets },
    broker: { ...database },
    sidecar: variant.store ? {} : { store: { redis: redis.config } },
  });
  const [{ installation }, [sidecar], [broker]] = [stack, stack.sidecars, stack.brokers];
  const as = (workload: string, { address, role }: typeof sidecar) => ({
    address,
    serverId: devId(role),
    identity: installation.identity(workload),
  });
  const agent = await connect(as('agent', sidecar));
  const orchestrator = await connectOrchestrator({ ...as('orchestrator', broker), tenant: 'bench' });

  async function open() {
    const { task, ticket } = await orchestrator.openTask({ principal: 'bench', agent: devId('agent') });
    return { name: task.task, version: task.policyVersion, ticket, task: agent.task(ticket) };
  }

  /** Tasks that are opened from now on get this policy. */
  async function usePolicy(options: PolicyOptions) {
    const { version } = await stack.publish(policyFor(options));
    await eventually(async () => assert.equal((await open()).version, version));
  }

  /** A task whose window is full. */
  async function filled(window: number, kind?: TextKind) {
    const opened = await open();
    await opened.task.append(Array.from({ length: window }, () => ({ user: { text: text(1024, kind) } })));
    return opened;
  }

  return {
    stack,
    orchestrator,
    open,
    filled,
    usePolicy,
    sidecarPid: sidecar.child.pid,

    /** A task of its own, in which each call spends one handle. */
    async caller() {
      const { task } = await open();
      return async () => {
        const { outcome, itemId } = await task.call('charge', CHARGE);
        assert.ok(outcome === Outcome.SUCCEEDED && itemId > 0);
      };
    },

    async conversation(window: number, kind?: TextKind) {
      const { task } = await filled(window, kind);
      return async () => {
        const message = text(1024, kind);
        return async () => assert.ok((await task.user(message)).messages.length >= window);
      };
    },

    /** All the items cross, a tenth of them with a value that is demoted. */
    transition(items: number) {
      let last: Awaited<ReturnType<typeof open>> | undefined;
      return async () => {
        if (last) {
          const { messages, grants } = await last.task.view();
          assert.deepEqual([messages.length, grants.length], [items, 1 + items / 10]);
          await last.task.close();
        }
        const { name, task } = (last = await open());
        await task.append(
          Array.from({ length: items }, (_, index) => ({
            user: { text: index % 10 ? text(1024) : `${text(1000)} ${iban()}.` },
          })),
        );
        return async () => task.apply((await orchestrator.issueTransition({ task: name, toPhase: 'pay' })).token);
      };
    },

    async stop() {
      await Promise.all([agent.close(), orchestrator.close()]);
      await stack.stop();
    },
  };
}

export type Phaselock = Awaited<ReturnType<typeof startPhaselock>>;
