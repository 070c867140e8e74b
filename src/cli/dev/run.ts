import { existsSync } from 'node:fs';
import { rename, rm, writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { z } from 'zod';
import { randomId } from '../../core/digest.js';
import { messageOf, UsageError } from '../../core/errors.js';
import { followFiles, type Stoppable } from '../../core/periodic.js';
import { printable } from '../../core/problems.js';
import { readYamlFile } from '../../core/yaml-file.js';
import { OrchestratorServiceDefinition } from '../../gen/phaselock/v1/orchestrator.js';
import { openIdentity } from '../../identity/identity.js';
import { compilePolicy } from '../../policy/compile.js';
import type { Policy } from '../../policy/policy.js';
import { starterPolicy } from '../../policy/starter.js';
import { connect } from '../../rpc/client.js';
import { readConfiguration } from '../configuration.js';
import { daemon as broker } from '../daemons/broker.js';
import { unreadable, type Running } from '../daemons/daemon.js';
import { daemon as gateway } from '../daemons/gateway.js';
import { daemon as sidecar } from '../daemons/sidecar.js';
import { devId, Installation } from './installation.js';

export interface DevOptions {
  readonly dir: string;
  readonly policy?: string;
  readonly secrets?: string;
  readonly logLevel: string;
}

/** Stock gRPC clients check the name in the certificate, which is `localhost`. */
const byName = ({ address }: Running): string => address.replace('127.0.0.1', 'localhost');

/** Runs the three daemons in this process. They still talk over mTLS, each with its own identity. */
export async function startDev(options: DevOptions): Promise<Stoppable> {
  const installation = await Installation.create(options.dir).catch((error: unknown) => {
    throw new UsageError(`cannot set up ${printable(options.dir)}: ${messageOf(error)}`);
  });
  const readyFile = installation.path('dev.json');
  await rm(readyFile, { force: true });
  const running: Stoppable[] = [];
  const stop = async () => {
    await rm(readyFile, { force: true });
    for (const part of running.reverse()) await part.stop();
  };
  async function start<Settings>(
    name: string,
    daemon: { schema: z.ZodType<Settings>; start(settings: Settings): Promise<Running> },
    settings: object,
  ): Promise<Running> {
    const config = installation.path(`${name}.json`);
    await writeFile(config, JSON.stringify(settings, null, 2));
    const started = await daemon.start(
      await readConfiguration(daemon.schema, { config, set: [`telemetry.logLevel=${options.logLevel}`] }, {}),
    );
    running.push(started);
    return started;
  }

  try {
    const policy = await followPolicy(installation, options.policy, running);
    const secrets = { directory: resolve(options.secrets ?? installation.path('secrets')) };
    const gateways = await start('gateway', gateway, { ...installation.gatewaySettings(), secrets });
    const brokers = await start('broker', broker, installation.brokerSettings([gateways.address]));
    const sidecars = await start('sidecar', sidecar, installation.sidecarSettings([brokers.address]));
    const task = await openTask(installation, brokers, policy);
    await announce(
      installation,
      { ...task, sidecar: byName(sidecars), broker: byName(brokers) },
      { sidecars, brokers, gateways },
    );
    return { stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function followPolicy(
  installation: Installation,
  given: string | undefined,
  running: Stoppable[],
): Promise<Policy> {
  const file = given ?? installation.path('policy.yaml');
  if (!given && !existsSync(file)) {
    await writeFile(file, await starterPolicy());
    await writeFile(installation.path('secrets', 'payments-key'), `dev-${randomId()}\n`, {
      flag: 'wx',
      mode: 0o600,
    }).catch(() => undefined);
  }
  const published: Policy[] = [];
  const load = async () => {
    const policy = await installation.publish(await compilePolicy(await readYamlFile(file)));
    if (published.push(policy) > 1)
      console.error(`The policy is now version ${policy.version}. Tasks move to it at their next transition.`);
  };
  running.push(await followFiles([file], load, (error) => console.error(messageOf(error))).catch(unreadable('policy')));
  return published[0] as Policy;
}

async function openTask(installation: Installation, { address }: Running, { tenants: [tenant = ''] }: Policy) {
  const identity = await openIdentity(installation.identity('orchestrator'));
  const connection = connect({
    targets: [address],
    identity,
    expect: [devId('broker')],
    unavailable: 'BROKER_UNAVAILABLE',
  });
  try {
    const request = {
      tenant,
      task: `dev-${randomId().slice(0, 8)}`,
      principal: 'dev',
      agent: devId('agent'),
      phase: '',
    };
    return {
      tenant,
      task: request.task,
      ticket: (await connection.service(OrchestratorServiceDefinition).openTask(request)).ticket,
    };
  } finally {
    connection.close();
    await identity.close();
  }
}

/** `dev.json` appears whole, and last: scripts wait for it. */
async function announce(
  installation: Installation,
  facts: { tenant: string; task: string; ticket: string; sidecar: string; broker: string },
  { sidecars, brokers, gateways }: Record<'sidecars' | 'brokers' | 'gateways', Running>,
): Promise<void> {
  const [metrics, brokerMetrics, gatewayMetrics] = [sidecars, brokers, gateways].map(
    ({ adminUrl }) => `${adminUrl}/metrics`,
  );
  const [ca, agent, orchestrator] = ['ca', 'agent', 'orchestrator'].map((name) => installation.pair(name));
  const ids = { sidecarId: devId('sidecar'), brokerId: devId('broker') };
  const ready = { ...facts, ...ids, metrics, brokerMetrics, gatewayMetrics, ca, agent, orchestrator };
  const [draft, file] = [installation.path('dev.json.tmp'), installation.path('dev.json')];
  await writeFile(draft, `${JSON.stringify(ready, null, 2)}\n`, { mode: 0o600 });
  await rename(draft, file);
  console.log(`Sidecar  ${facts.sidecar}\nBroker   ${facts.broker}\nMetrics  ${metrics}`);
  console.log(
    `Task     ${facts.task}, of tenant ${facts.tenant}\nIts ticket and the certificates are named in ${printable(file)}. Ctrl-C stops.`,
  );
}
