import { openIdentity } from '../identity/identity.js';
import { connect, type CallOptions, type Client, type Connection } from '../rpc/client.js';
import type { MethodDefinition, ResponseOf, ServiceDefinition } from '../rpc/protocol.js';
import { readSettings, type ConnectionOptions, type Server, type Settings } from './settings.js';

const DEFAULT_WAIT_MS = 30_000;
const UNAVAILABLE = { sidecar: 'SIDECAR_UNAVAILABLE', broker: 'BROKER_UNAVAILABLE' } as const;

export interface Channel {
  readonly connection: Connection;
  readonly settings: Settings;
  readonly close: () => Promise<void>;
}

export async function openChannel(server: Server, options: ConnectionOptions): Promise<Channel> {
  const { waitMs = DEFAULT_WAIT_MS } = options;
  const settings = await readSettings(server, options);
  const identity = await openIdentity(settings.identity, options.onIdentityError);
  let connection: Connection | undefined;
  const close = () => {
    connection?.close();
    return identity.close();
  };
  try {
    const { targets, serverId } = settings;
    connection = connect({ targets, identity, expect: [serverId], unavailable: UNAVAILABLE[server] });
    if (waitMs > 0) await connection.ready(waitMs);
    return { connection, settings, close };
  } catch (error) {
    await close();
    throw error;
  }
}

interface GeneratedMethod extends MethodDefinition {
  readonly requestType: MethodDefinition['requestType'] & { create(fields?: object): unknown };
}

interface GeneratedService extends ServiceDefinition {
  readonly methods: Readonly<Record<string, GeneratedMethod>>;
}

/** A service's methods as they are on the wire, except that a request may leave fields out. */
export type Calls<Service extends GeneratedService> = {
  readonly [Name in keyof Service['methods']]: (
    request?: Parameters<Service['methods'][Name]['requestType']['create']>[0],
    options?: CallOptions,
  ) => Promise<ResponseOf<Service['methods'][Name]>>;
};

/** `fields` fill in what a request leaves out, where its message has them, and `always` does so for its options. */
export function callsOf<Service extends GeneratedService>(
  connection: Connection,
  service: Service,
  always: CallOptions,
  fields: Readonly<Record<string, unknown>> = {},
): Calls<Service> {
  const client: Client<ServiceDefinition> = connection.service<ServiceDefinition>(service);
  const methods = Object.entries(service.methods).map(([name, { requestType }]) => [
    name,
    async (request: Record<string, unknown> = {}, options?: CallOptions) => {
      const filled = { ...request };
      for (const field in fields) filled[field] ??= fields[field];
      return client[name]?.(requestType.create(filled), Object.assign({}, always, options));
    },
  ]);
  return Object.fromEntries(methods) as Calls<Service>;
}
