// What the three daemons share: identity, trusted keys, telemetry, the two listeners, and the order of shutdown.
import { z } from 'zod';
import { parseAddress } from '../../core/address.js';
import { messageOf, UsageError } from '../../core/errors.js';
import { KeyRing, type KeyPurpose } from '../../core/keys.js';
import { followFiles, type Stoppable } from '../../core/periodic.js';
import type { Reason } from '../../core/reasons.js';
import { identityConfig, openIdentity, type Identity } from '../../identity/identity.js';
import { idPattern } from '../../identity/spiffe-id.js';
import type { PolicyTrust } from '../../policy/bundle.js';
import { connect, type Connection } from '../../rpc/client.js';
import { rpcLimits, serve } from '../../rpc/server.js';
import type { Service } from '../../rpc/service.js';
import { startAdminServer } from '../../telemetry/admin-server.js';
import { createTelemetry, telemetryConfig, type Telemetry } from '../../telemetry/telemetry.js';
import { readConfiguration, type ConfigurationFlags } from '../configuration.js';
import { parseKeyFile } from '../keygen/files.js';

export const path = z.string().min(1);

export const address = z.string().superRefine((text, context) => {
  try {
    parseAddress(text);
  } catch (error) {
    context.addIssue({ code: 'custom', message: messageOf(error), continue: false });
  }
});

/** Another daemon: where its replicas are, and the SPIFFE ID that they must have. */
export const peer = z.strictObject({ targets: z.array(address).min(1), id: idPattern });

export const commonSettings = (listen: string, adminListen: string) => ({
  listen: address.default(listen),
  /** Plain HTTP: /metrics, /healthz and /readyz. */
  adminListen: address.default(adminListen),
  identity: identityConfig,
  trust: z.strictObject({ keys: path, issuer: path.default('phaselock'), audience: path.default('phaselock') }),
  telemetry: telemetryConfig.prefault({}),
  rpc: rpcLimits,
});

export type CommonSettings = z.output<z.ZodObject<ReturnType<typeof commonSettings>>>;

/** What a daemon's own wiring gets. Whatever it opens through this is closed at shutdown, last first. */
export interface Host {
  readonly identity: Identity;
  readonly trust: PolicyTrust;
  readonly telemetry: Telemetry;
  own<Resource extends { close(): unknown } | Stoppable>(resource: Resource): Resource;
  /** The keys in a file, kept current. The file must hold a private, active key for each of `held`. */
  followKeys(file: string, held: readonly KeyPurpose[]): Promise<KeyRing>;
  dial(to: z.output<typeof peer>, unavailable: Reason): Connection;
}

export interface Role extends Stoppable {
  readonly services: Service[];
  ready(): Promise<void>;
}

export interface Running extends Stoppable {
  readonly address: string;
  readonly adminUrl: string;
}

export function defineDaemon<Settings extends CommonSettings, Input>(
  name: string,
  schema: z.ZodType<Settings, Input>,
  wire: (settings: Settings, host: Host) => Promise<Role>,
) {
  const start = (settings: Settings) => startDaemon(name, settings, (host) => wire(settings, host));
  return {
    schema,
    start,
    configureAndStart: async (flags: ConfigurationFlags) => start(await readConfiguration(schema, flags)),
  };
}

async function startDaemon(
  name: string,
  settings: CommonSettings,
  wire: (host: Host) => Promise<Role>,
): Promise<Running> {
  const owned: ({ close(): unknown } | Stoppable)[] = [];
  const own: Host['own'] = (resource) => (owned.push(resource), resource);
  const telemetry = own(await createTelemetry(name, settings.telemetry));
  const { log, registry } = telemetry;
  let stopping = false;
  async function stop(): Promise<void> {
    stopping = true;
    for (const resource of owned.splice(0).reverse()) {
      try {
        await ('stop' in resource ? resource.stop() : resource.close());
      } catch (err) {
        log.warn({ err }, 'something did not close cleanly');
      }
    }
  }

  async function followKeys(file: string, held: readonly KeyPurpose[]): Promise<KeyRing> {
    const keys = new KeyRing();
    const load = ([bytes = Buffer.alloc(0)]: Buffer[]) => keys.replace(checkedKeys(file, bytes, held));
    const onError = (err: unknown) =>
      log.error({ err, file }, 'the keys could not be reloaded; the last good ones stay in use');
    own(await followFiles([file], load, onError).catch(unreadable('key file')));
    return keys;
  }

  try {
    const identity = own(
      await openIdentity(settings.identity, (err) => log.warn({ err }, 'the identity could not be renewed')),
    );
    const trust = { ...settings.trust, keys: await followKeys(settings.trust.keys, []) };
    const dial: Host['dial'] = ({ targets, id }, unavailable) =>
      own(connect({ targets, identity, expect: [id], unavailable, telemetry }));
    const role = own(await wire({ identity, trust, telemetry, own, followKeys, dial }));
    const ready = async () => {
      if (stopping) throw new Error('shutting down');
      if (!identity.credentials || identity.expiresAt <= Date.now())
        throw new Error('the identity has expired or was withdrawn');
      await role.ready();
    };
    const server = own(
      await serve({ listen: settings.listen, identity, services: role.services, telemetry, limits: settings.rpc }),
    );
    // The admin port opens last, so that a startup probe passes only once calls are taken, and outlasts the drain.
    const admin = await startAdminServer({ listen: settings.adminListen, registry, ready });
    owned.splice(owned.indexOf(server), 0, admin);
    log.info({ address: server.address, admin: admin.url, id: identity.id }, 'listening');
    return { address: server.address, adminUrl: admin.url, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

export const unreadable =
  (what: string) =>
  (error: unknown): never => {
    throw error instanceof Error && 'syscall' in error
      ? new UsageError(`cannot read the ${what}: ${error.message}`)
      : error;
  };

/** No daemon is given another's private keys, and least of all the key that signs policies. */
export function checkedKeys(file: string, bytes: Buffer, held: readonly KeyPurpose[]) {
  const keys = parseKeyFile(file, bytes);
  const secret = keys.filter((key) => key.d ?? key.k);
  const stray = secret.find((key) => !held.includes(key.purpose));
  if (stray)
    throw new UsageError(`${file} holds the private ${stray.purpose} key ${stray.kid}, which must not be there`);
  const missing = held.find((purpose) => !secret.some((key) => key.purpose === purpose && key.status === 'active'));
  if (missing) throw new UsageError(`${file} has no active private ${missing} key`);
  return keys;
}
