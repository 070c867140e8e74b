// A broker, a gateway and sidecars in this process, on real stores, joined at their ports. The authority's clock stands
// still until a test moves it, and a test can step into any call between the parts.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { Registry } from 'prom-client';
import { tenantLimits } from '../../src/broker/admission.js';
import { createBroker } from '../../src/broker/broker.js';
import { BROKER_SCHEMA } from '../../src/broker/schema.js';
import { openContextStore, storeConfig } from '../../src/context/store/open.js';
import { openSqliteStore } from '../../src/context/store/sqlite.js';
import type { ContextStore } from '../../src/context/store/store.js';
import { PhaselockError, toPhaselockError } from '../../src/core/errors.js';
import { generateKey, publicKeys } from '../../src/core/key-generation.js';
import { KEY_PURPOSES, KeyRing, type KeyPurpose } from '../../src/core/keys.js';
import type { Reason } from '../../src/core/reasons.js';
import { parseYaml } from '../../src/core/yaml-file.js';
import { openSqlite } from '../../src/database/sqlite.js';
import { signEvent } from '../../src/evidence/receipt.js';
import { createGateway } from '../../src/gateway/gateway.js';
import { GATEWAY_SCHEMA } from '../../src/gateway/schema.js';
import { AuthorityServiceDefinition } from '../../src/gen/phaselock/v1/authority.js';
import { GatewayServiceDefinition } from '../../src/gen/phaselock/v1/gateway.js';
import { OrchestratorServiceDefinition } from '../../src/gen/phaselock/v1/orchestrator.js';
import { parseSpiffeId } from '../../src/identity/spiffe-id.js';
import { signBundle } from '../../src/policy/bundle.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { decode, encode } from '../../src/rpc/codec.js';
import type { Service } from '../../src/rpc/service.js';
import { createSidecar } from '../../src/sidecar/sidecar.js';
import { LEDGER_SCHEMA } from '../../src/sidecar/transitions/ledger.js';
import { StubSecrets } from '../gateway/harness.js';
import { scratchFolder } from '../support/server-process.js';
import { agentCalls, withDefaults } from '../support/wire.js';
import { drive, eventOf } from './driver.js';
import { API_KEY, HOUR, policyText, startBank, type PolicyEdit } from './policy.js';

export const idOf = (workload: string) => parseSpiffeId(`spiffe://test/${workload}`);

/** Calls a service's handlers as this workload. Messages are encoded and errors copied, as on the wire. */
function clientOf(services: Service[], definition: any, workload: string): any {
  const { methods } = services.find(({ name }) => name === definition.fullName)!;
  const entries = Object.entries<any>(definition.methods).map(([key, { name, requestType, responseType }]) => {
    const { authorize, handle } = methods.find((method) => method.name === name)!;
    const call = async (request: object, { ticket = '' } = {}) => {
      try {
        const context = { caller: authorize(idOf(workload)), ticket, deadline: Infinity, signal: AbortSignal.any([]) };
        const response = await handle(decode(requestType, encode(requestType, request)), context);
        return decode(responseType, encode(responseType, response));
      } catch (cause) {
        const { reason, message } = toPhaselockError(cause);
        throw new PhaselockError(reason, message, { cause });
      }
    };
    return [key, call];
  });
  return Object.fromEntries(entries);
}

/** Runs in place of a call. `proceed` makes the real one. */
export type Interceptor = (proceed: () => Promise<any>, ...args: any[]) => unknown;

export const outage =
  (reason: Reason): Interceptor =>
  () =>
    Promise.reject(new PhaselockError(reason, 'an outage'));

export const lostReply =
  (reason: Reason): Interceptor =>
  (proceed) =>
    proceed().then(outage(reason));

export interface WorldOptions {
  policy?: PolicyEdit;
  /** A store's `redis` setting. */
  redis?: object;
  tenantLimits?: object;
}

export async function startWorld(options: WorldOptions = {}) {
  const [folder, bank] = [scratchFolder('world'), await startBank()];
  const closers: (() => unknown)[] = [() => rmSync(folder, { recursive: true }), bank.stop];
  const own = <T extends { close(): unknown } | { stop(): unknown }>(part: T): T => {
    closers.push(() => ('stop' in part ? part.stop() : part.close()));
    return part;
  };
  /** The broker's clock moves on by `tick` at each reading. */
  const time = { now: Date.now(), tick: 0 };
  const clock = () => time.now;
  const telemetry = () => ({ log: pino({ level: 'silent' }), registry: new Registry() });
  const entries = Object.keys(KEY_PURPOSES).map((purpose) => generateKey(purpose as KeyPurpose));
  const keys = new KeyRing(entries);
  const trust = { issuer: 'ci', audience: 'phaselock', keys: new KeyRing(publicKeys(entries)) };

  /** Every call through a port, such as `broker.begin`, in order. */
  const trace: { call: string; args: any[] }[] = [];
  const interceptors = new Map<string, Interceptor[]>();
  const watched = <T extends object>(port: string, target: T): T =>
    new Proxy(target, {
      get(real: any, method: string) {
        if (typeof real[method] !== 'function') return real[method];
        return async (...args: unknown[]) => {
          trace.push({ call: `${port}.${method}`, args });
          const proceed = () => real[method](...args);
          const interceptor = interceptors.get(`${port}.${method}`)?.shift();
          return interceptor ? interceptor(proceed, ...args) : proceed();
        };
      },
    });

  const secrets = new StubSecrets([['key', API_KEY]]);
  const journal = own(await openSqlite(join(folder, 'gateway.db'), GATEWAY_SCHEMA, { clock }));
  const gateway = own(
    createGateway({ database: journal, keys, trust, secrets, brokers: [idOf('broker')], telemetry: telemetry() }),
  );
  const database = own(
    await openSqlite(join(folder, 'broker.db'), BROKER_SCHEMA, { clock: () => (time.now += time.tick) }),
  );
  const holders = (role: string) => [
    { id: idOf(role), tenants: ['acme', 'globex'] },
    { id: idOf(`globex-${role}`), tenants: ['globex'] },
    { id: idOf('both'), tenants: ['*'] },
  ];
  const broker = own(
    createBroker({
      database,
      keys,
      trust,
      gateway: watched('gateway', clientOf(gateway.services, GatewayServiceDefinition, 'broker')),
      orchestrators: holders('orchestrator'),
      sidecars: holders('sidecar'),
      tenantLimits: tenantLimits.parse(options.tenantLimits ?? {}),
      telemetry: telemetry(),
    }),
  );

  const compile = (edit: PolicyEdit = () => {}) =>
    compilePolicy(parseYaml(policyText(bank.url, options.policy ?? (() => {}), edit), 'policy.yaml'));
  const publish = async (policy: any, lifetimeMs = 100 * HOUR) =>
    broker.publishPolicy(signBundle(await policy, { ...trust, lifetimeMs, now: time.now }, keys));
  await publish(compile());

  const newStore = async (name: string): Promise<ContextStore> =>
    own(await openSqliteStore(join(folder, `${name}.db`), { clock }));
  const store = options.redis
    ? own(await openContextStore(storeConfig.parse({ redis: options.redis })))
    : await newStore('contexts');
  const ledger = own(await openSqlite(join(folder, 'ledger.db'), LEDGER_SCHEMA));

  /** A sidecar with nothing cached, as after a restart. Its chores run only when a test asks. */
  const newSidecar = ({ on = store, workload = 'sidecar' } = {}) =>
    own(
      createSidecar({
        self: { id: idOf(workload) },
        agents: ['spiffe://test/agents/*', idOf(workload)],
        broker: watched('broker', clientOf(broker.services, AuthorityServiceDefinition, workload)),
        store: watched('store', on),
        ledger: watched('ledger', ledger),
        trust,
        cacheBytes: 1 << 24,
        choreIntervalMs: HOUR,
        telemetry: telemetry(),
      }),
    );
  const sidecar = newSidecar();
  const brokerAs = (definition: any, workload: string) =>
    withDefaults(definition, clientOf(broker.services, definition, workload));
  const orchestrator = brokerAs(OrchestratorServiceDefinition, 'orchestrator');

  /** The task as this agent sees it through this sidecar, which by default is a new one. */
  const through = (task: any, via = newSidecar(), workload = 'agents/one') =>
    drive(
      { ...task, agent: agentCalls((definition) => clientOf(via.services, definition, workload), task.ticket) },
      orchestrator,
    );

  return {
    bank,
    time,
    keys,
    secrets,
    database,
    broker,
    store,
    sidecar,
    orchestrator,
    compile,
    publish,
    newStore,
    newSidecar,
    brokerAs,
    through,
    advance: (ms: number) => void (time.now += ms),
    /** Each interceptor takes the place of one call, in turn. */
    intercept: (call: string, ...queue: Interceptor[]) => void interceptors.set(call, queue),
    /** The arguments of each such call so far. */
    callsTo: (call: string) => trace.filter((each) => each.call === call).map(({ args }) => args),
    /** A receipt that the broker has signed although it says something else. */
    altered(jws: string, edit: (event: any) => unknown): string {
      const event = eventOf(jws);
      edit(event);
      return signEvent(event, keys).jws;
    },
    async open(request: object = {}) {
      const usual = { tenant: 'acme', principal: 'tester', agent: idOf('agents/one') };
      const { task, ticket } = await orchestrator.openTask({ ...usual, ...request });
      return through({ name: { tenant: task.tenant, task: task.task }, session: task.session, ticket }, sidecar);
    },
    async stop() {
      for (const close of closers.reverse()) await close();
    },
  };
}
export type World = Awaited<ReturnType<typeof startWorld>>;

/** Returns a function that starts a world with one open task, until the end of the test. Call it inside `describe`. */
export function useWorlds(always: () => WorldOptions = () => ({})) {
  const worlds: World[] = [];
  afterEach(() => Promise.all(worlds.splice(0).map((world) => world.stop())));
  return async (policy?: PolicyEdit, options: WorldOptions = {}) => {
    const world = await startWorld({ ...always(), policy, ...options });
    worlds.push(world);
    return { world, task: await world.open() };
  };
}
