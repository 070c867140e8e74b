import { lstat, unlink } from 'node:fs/promises';
import { once } from 'node:events';
import { connect, type DropArgument, type Socket } from 'node:net';
import { createServer, type TLSSocket } from 'node:tls';
import { listenOn, parseAddress } from '../core/address.js';
import { fail, messageOf } from '../core/errors.js';
import type { Identity } from '../identity/identity.js';
import type { VerifiedSvid } from '../identity/svid.js';

const HANDSHAKE_MS = 10_000;

export interface ListenerOptions {
  readonly listen: string;
  readonly identity: Identity;
  readonly maxConnections: number;
  readonly onPeer: (socket: TLSSocket, peer: VerifiedSvid) => void;
  readonly onRefusal: (cause: string, remoteAddress?: string) => void;
}

export interface Listener {
  readonly address: string;
  stopAccepting(): void;
  /** Cuts every connection that is left, finished handshake or not. */
  destroy(): void;
}

/** A killed process leaves its socket file behind. One that still answers is left alone. */
async function removeStaleSocket(path: string): Promise<void> {
  if (!(await lstat(path).catch(() => undefined))?.isSocket()) return;
  const probe = connect(path);
  try {
    await once(probe, 'connect');
    probe.destroy();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') await unlink(path);
  }
}

/** Accepts mTLS connections with the current credentials, and passes on those whose peer has a valid SVID. */
export async function listenForPeers(options: ListenerOptions): Promise<Listener> {
  const { identity, onPeer, onRefusal } = options;
  const server = createServer({
    ALPNProtocols: ['h2'],
    requestCert: true,
    // verifyPeer refuses whatever TLS did not authorize, and can say why.
    rejectUnauthorized: false,
    handshakeTimeout: HANDSHAKE_MS,
    noDelay: true,
    // Not grpc-js's keepalive, which cuts a connection that is draining: Node cancels pings after GOAWAY.
    keepAlive: true,
    keepAliveInitialDelay: 60_000,
  });
  server.maxConnections = options.maxConnections;

  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => {
    sockets.add(socket.once('close', () => sockets.delete(socket)));
  });
  server.on('drop', (peer?: DropArgument) =>
    onRefusal(`${options.maxConnections} connections are open`, peer?.remoteAddress),
  );
  server.on('tlsClientError', (error: Error & { reason?: string }, socket) => {
    onRefusal(error.reason ?? error.message, socket.remoteAddress);
    socket.destroy();
  });
  server.on('secureConnection', (socket) => {
    socket.on('error', () => socket.destroy());
    try {
      const credentials = identity.credentials ?? fail('IDENTITY_DENIED', "this server's own identity is withdrawn");
      if (socket.alpnProtocol !== 'h2') fail('INVALID_REQUEST', 'the peer does not speak HTTP/2');
      onPeer(socket, credentials.verifyPeer(socket));
    } catch (error) {
      onRefusal(messageOf(error), socket.remoteAddress);
      socket.destroy();
    }
  });

  const useCredentials = () =>
    identity.credentials && server.setSecureContext(identity.credentials.tlsOptions.reveal());
  const address = parseAddress(options.listen);
  if ('path' in address) await removeStaleSocket(address.path);
  const bound = await listenOn(server, address);
  useCredentials();
  const unsubscribe = identity.subscribe(useCredentials);
  server.on('error', (error) => onRefusal(messageOf(error)));

  return {
    address: bound,
    stopAccepting() {
      unsubscribe();
      server.close();
    },
    destroy: () => sockets.forEach((socket) => socket.destroy()),
  };
}
