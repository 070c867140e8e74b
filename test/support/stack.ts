// Real daemons, each a process of its own on loopback, from the built command.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { devId, Installation } from '../../src/cli/dev/installation.js';
import { parseYaml } from '../../src/core/yaml-file.js';
import { OrchestratorServiceDefinition } from '../../src/gen/phaselock/v1/orchestrator.js';
import { openIdentity } from '../../src/identity/identity.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { connect } from '../../src/rpc/client.js';
import { freePort } from './ports.js';
import { scratchFolder } from './server-process.js';
import { agentCalls, withDefaults } from './wire.js';

export const PHASELOCK = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

const children = new Set<ReturnType<typeof spawn>>();
process.once('exit', () => children.forEach((child) => child.kill('SIGKILL')));

export class Daemon {
  /** All that it has printed, over all its starts. */
  output = '';
  child: ReturnType<typeof spawn>;
  #exited: Promise<any[]>;

  constructor(
    readonly role: string,
    readonly configFile: string,
    readonly settings: any,
    readonly program = [PHASELOCK],
  ) {}

  get address(): string {
    return this.settings.listen;
  }

  get adminUrl(): string {
    return `http://${this.settings.adminListen}`;
  }

  /** Starts it with its present `settings`, on the same ports and data as before. */
  async start(env: NodeJS.ProcessEnv = {}): Promise<this> {
    writeFileSync(this.configFile, JSON.stringify(this.settings));
    const child = spawn(process.execPath, [...this.program, this.role, '--config', this.configFile], {
      env: { ...process.env, ...env },
    });
    children.add((this.child = child));
    this.#exited = once(child, 'close').finally(() => children.delete(child));
    const from = this.output.length;
    await new Promise<void>((resolve, reject) => {
      const take = (chunk: Buffer) => {
        this.output += chunk;
        if (chunk.includes('"listening"')) resolve();
      };
      child.stdout.on('data', take);
      child.stderr.on('data', take);
      child.once('close', () => reject(new Error(`the ${this.role} ended:\n${this.output.slice(from)}`)));
    });
    return this;
  }

  /** Resolves with the exit code. */
  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<number | null> {
    this.child.kill(signal);
    return (await this.#exited)[0];
  }

  async metrics(): Promise<string> {
    return (await fetch(`${this.adminUrl}/metrics`)).text();
  }
}

type Overrides = object | ((index: number) => object);

export interface StackOptions {
  /** YAML. */
  policy: string;
  /** Secret files, by name. */
  secrets?: Record<string, string>;
  /** How many of each daemon. More than one broker or gateway needs PostgreSQL. */
  replicas?: { gateway?: number; broker?: number; sidecar?: number };
  /** Top-level settings that replace the defaults. */
  gateway?: Overrides;
  broker?: Overrides;
  sidecar?: Overrides;
  /** Node's arguments before the daemon's own. By default, the built command. */
  program?: string[];
}

export async function startStack(options: StackOptions) {
  const installation = await Installation.create(scratchFolder('stack'));
  const publish = async (yaml: string) => installation.publish(await compilePolicy(parseYaml(yaml, 'policy.yaml')));
  const { tenants } = await publish(options.policy);
  for (const [name, value] of Object.entries(options.secrets ?? {}))
    writeFileSync(installation.path('secrets', name), value);

  const plan = (role: 'gateway' | 'broker' | 'sidecar', defaults: (index: number) => object) =>
    Promise.all(
      Array.from({ length: options.replicas?.[role] ?? 1 }, async (_, index) => {
        const overrides = options[role];
        const port = await freePort(2);
        return new Daemon(
          role,
          installation.path(`${role}-${index}.json`),
          {
            ...defaults(index),
            listen: `127.0.0.1:${port}`,
            adminListen: `127.0.0.1:${port + 1}`,
            ...(typeof overrides === 'function' ? overrides(index) : overrides),
          },
          options.program,
        );
      }),
    );
  const addresses = (daemons: Daemon[]) => daemons.map(({ address }) => address);
  const gateways = await plan('gateway', () => installation.gatewaySettings());
  const brokers = await plan('broker', () => installation.brokerSettings(addresses(gateways)));
  const sidecars = await plan('sidecar', (index) =>
    installation.sidecarSettings(addresses(brokers), `sidecar-${index}`),
  );
  await Promise.all([...gateways, ...brokers].map((daemon) => daemon.start()));
  await Promise.all(sidecars.map((daemon) => daemon.start()));

  const closers: (() => unknown)[] = [];
  /** A connection to some daemons, as the workload of this name. */
  async function dial(workload: string, daemons: Daemon[]) {
    const identity = await openIdentity(installation.identity(workload));
    const { role } = daemons[0];
    const unavailable = `${role.toUpperCase()}_UNAVAILABLE` as any;
    const connection = connect({ targets: addresses(daemons), identity, expect: [devId(role)], unavailable });
    closers.push(
      () => connection.close(),
      () => identity.close(),
    );
    return connection;
  }
  const orchestrator = withDefaults(
    OrchestratorServiceDefinition,
    (await dial('orchestrator', brokers)).service(OrchestratorServiceDefinition),
  );
  const toSidecars = await Promise.all(sidecars.map((sidecar) => dial('agent', [sidecar])));

  return {
    installation,
    gateways,
    brokers,
    sidecars,
    orchestrator,
    publish,
    dial,
    /** Opens a task. `agent` calls the first sidecar with its ticket, and `agents` has one such for each sidecar. */
    async openTask(request: object = {}) {
      const { task, ticket } = await orchestrator.openTask({
        tenant: tenants[0],
        principal: 'tester',
        agent: devId('agent'),
        ...request,
      });
      const agents = toSidecars.map((connection) => agentCalls((definition) => connection.service(definition), ticket));
      return {
        name: { tenant: task.tenant, task: task.task },
        session: task.session,
        ticket,
        agent: agents[0],
        agents,
      };
    },
    async stop() {
      for (const close of closers) await close();
      await Promise.all([...sidecars, ...brokers, ...gateways].map((daemon) => daemon.kill()));
    },
  };
}

export type Stack = Awaited<ReturnType<typeof startStack>>;
