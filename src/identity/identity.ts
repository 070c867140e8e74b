import { z } from 'zod';
import { messageOf, UsageError } from '../core/errors.js';
import type { Stoppable } from '../core/periodic.js';
import type { Credentials, Material } from './credentials.js';
import { followPemFiles } from './pem-files.js';
import { Rotation } from './rotation.js';
import { TRUST_DOMAIN, type SpiffeId } from './spiffe-id.js';

const SOCKET = /^(unix:(\/\/)?\/[^/].*|tcp:\/\/([\d.]+|\[[\da-f:.]+\]):\d+)$/;
const path = z.string().min(1);

/** PEM files, or else the Workload API at `socket` or SPIFFE_ENDPOINT_SOCKET. */
export const identityConfig = z
  .strictObject({
    cert: path.optional(),
    key: path.optional(),
    bundle: path.optional(),
    /** The bundle file of each other trust domain. */
    federated: z.record(z.string().regex(TRUST_DOMAIN), path).optional(),
    socket: z.string().optional(),
    /** Picks one of several SVIDs. Without it, the first is taken. */
    hint: z.string().optional(),
  })
  .superRefine(({ cert, key, bundle, federated, socket, hint }, context) => {
    if (!(cert ?? key ?? bundle ?? federated)) return;
    if (!cert || !key || !bundle) context.addIssue('identity files need all of cert, key and bundle');
    if (socket || hint) context.addIssue('give either identity files or a Workload API socket and hint, not both');
  })
  .prefault({});
export type IdentityConfig = z.infer<typeof identityConfig>;

/** This workload's own identity, kept current. */
export interface Identity {
  readonly id: SpiffeId;
  /** When the current SVID expires, in Unix milliseconds. */
  readonly expiresAt: number;
  /** Undefined while the issuer has withdrawn the identity. */
  readonly credentials: Credentials | undefined;
  /** Calls `listener` after each change of credentials, until the returned function is called. */
  subscribe(listener: () => void): () => void;
  /** A Workload API stream keeps the process alive until this is called. */
  close(): Promise<void>;
}

/** Throws UsageError if there is no usable SVID. Later faults go to `onError` and leave the last good one in use. */
export async function openIdentity(
  config: IdentityConfig,
  onError: (error: unknown) => void = () => {},
): Promise<Identity> {
  const { cert, key, bundle, federated, hint, socket = process.env['SPIFFE_ENDPOINT_SOCKET'] } = config;
  // Either source delivers before it resolves.
  let rotation!: Rotation;
  const deliver = (material: Material) => {
    if (rotation) rotation.offer(material);
    else rotation = new Rotation(material, onError);
  };
  const unusable = (source: string) => (cause: unknown) => {
    throw new UsageError(`no usable identity from ${source}: ${messageOf(cause)}`, { cause });
  };

  let source: Stoppable;
  if (cert && key && bundle) {
    source = await followPemFiles({ cert, key, bundle, federated }, deliver, onError).catch(unusable(cert));
  } else {
    if (!socket) throw new UsageError('no identity: give cert, key and bundle files, or set SPIFFE_ENDPOINT_SOCKET');
    if (!SOCKET.test(socket)) throw new UsageError('the Workload API socket must be unix:///path or tcp://IP:port');
    const { followWorkloadApi } = await import('./workload-api.js');
    const withdraw = () => rotation?.withdraw();
    source = await followWorkloadApi({ socket, hint }, deliver, withdraw, onError).catch(unusable(socket));
  }

  return {
    id: rotation.last.svid.id,
    get expiresAt() {
      return rotation.last.svid.expiresAt;
    },
    get credentials() {
      return rotation.current;
    },
    subscribe: (listener) => rotation.subscribe(listener),
    async close() {
      await source.stop();
      rotation.stop();
    },
  };
}
