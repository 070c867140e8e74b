import { setTimeout as sleep } from 'node:timers/promises';
import type { Identity } from '../identity/identity.js';
import type { Logger } from '../telemetry/logger.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Budget, shareOf } from './budget.js';
import { Dispatcher } from './dispatcher.js';
import { serveGrpc } from './grpc-session.js';
import { rpcLimits, type RpcLimits } from './limits.js';
import { listenForPeers } from './listener.js';
import { createRpcMetrics, type Load } from './metrics.js';
import { Peer } from './peer.js';
import type { Service } from './service.js';
import { standardServices } from './standard-services.js';
import { supervise } from './supervise.js';

export { rpcLimits, type RpcLimits };

export interface ServerOptions {
  /** `host:port`, where port 0 takes a free one, or `unix:/path`. */
  readonly listen: string;
  readonly identity: Identity;
  readonly services: readonly Service[];
  readonly telemetry: Telemetry;
  readonly limits?: Partial<RpcLimits>;
}

export interface RpcServer {
  readonly address: string;
  /** Stops accepting, asks clients to move on and waits for calls in flight, for `drainMs` at most. */
  close(): Promise<void>;
}

const WARNINGS_PER_SECOND = 10;
/** How long an idle client gets to act on GOAWAY. */
const QUIET_MS = 2000;
const DRAIN_POLL_MS = 10;

/** Anyone who can reach the port can cause these, so they must not fill the log. */
function throttledWarnings(log: Logger): (fields: object, message: string) => void {
  let [second, count] = [0, 0];
  return (fields, message) => {
    const now = Math.floor(Date.now() / 1000);
    [second, count] = [now, now === second ? count + 1 : 1];
    if (count <= WARNINGS_PER_SECOND) log.warn(fields, message);
  };
}

async function drain(load: Load, drainMs: number): Promise<void> {
  const giveUpAt = performance.now() + drainMs;
  for (let quietMs = 0; performance.now() < giveUpAt; quietMs += DRAIN_POLL_MS) {
    if (load.calls.total > 0 || load.bytes.total > 0) quietMs = 0;
    else if (load.connections.total === 0 || quietMs >= QUIET_MS) return;
    await sleep(DRAIN_POLL_MS);
  }
}

/** Serves gRPC over SPIFFE mTLS, with batching, health and reflection beside `services`. */
export async function serve({ listen, identity, services, telemetry, ...options }: ServerOptions): Promise<RpcServer> {
  const limits = rpcLimits.parse(options.limits);
  const load: Load = {
    connections: new Budget(limits.connections),
    calls: new Budget(limits.calls),
    bytes: new Budget(limits.bytesInFlight),
  };
  const metrics = createRpcMetrics(telemetry.registry, identity, load);
  const dispatcher = new Dispatcher(services, limits, load, metrics, telemetry);
  const standard = standardServices(services.map(({ name }) => name));
  const warn = throttledWarnings(telemetry.log);
  const retirements = new Set<() => void>();
  let closing: Promise<void> | undefined;

  const listener = await listenForPeers({
    listen,
    identity,
    maxConnections: limits.connections,
    onRefusal(cause, remoteAddress) {
      metrics.countRefusedHandshake();
      warn({ cause, remoteAddress }, 'refused a TLS handshake');
    },
    onPeer(socket, svid) {
      if (closing) return void socket.destroy();
      function disconnect(cause: string): void {
        warn({ cause, peer: svid.id }, 'closed a connection');
        socket.destroy();
      }
      const open = load.connections.heldBy(svid.id);
      if (open >= shareOf(limits.connections)) return disconnect(`this identity has ${open} connections open`);
      const peer = new Peer(svid, load.bytes, disconnect);
      const retire = serveGrpc(socket, peer, dispatcher, standard);
      const checks = setInterval(() => peer.checkProgress(), limits.stallMs).unref();
      retirements.add(retire);
      load.connections.add(svid.id, 1);
      socket.once('close', () => {
        clearInterval(checks);
        retirements.delete(retire);
        load.connections.add(svid.id, -1);
      });
      supervise(socket, svid, identity, { retire, disconnect });
    },
  });

  async function close(): Promise<void> {
    listener.stopAccepting();
    standard.reportNotServing();
    for (const retire of retirements) retire();
    await drain(load, limits.drainMs);
    if (load.calls.total > 0) telemetry.log.warn({ calls: load.calls.total }, 'stopped with calls in flight');
    listener.destroy();
  }
  return { address: listener.address, close: () => (closing ??= close()) };
}
