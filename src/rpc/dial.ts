import { once } from 'node:events';
import {
  connect as connectHttp2,
  type ClientHttp2Session,
  type ClientHttp2Stream,
  type IncomingHttpHeaders,
} from 'node:http2';
import { unescape } from 'node:querystring';
import { connect as connectTls, type TLSSocket } from 'node:tls';
import { formatAddress, type Address } from '../core/address.js';
import { messageOf, PhaselockError } from '../core/errors.js';
import type { Identity } from '../identity/identity.js';
import { matchesId } from '../identity/spiffe-id.js';
import type { VerifiedSvid } from '../identity/svid.js';
import { remoteError, TransportFailure } from './failures.js';
import { EXCHANGE_PATH, MESSAGE_BYTES_HEADER, REASON_HEADER } from './protocol.js';

const DIAL_MS = 5000;
const WINDOW_BYTES = 4 * 1024 * 1024;

/** An Exchange stream that both ends have accepted. */
export interface Dialed {
  readonly socket: TLSSocket;
  readonly session: ClientHttp2Session;
  readonly stream: ClientHttp2Stream;
  readonly peer: VerifiedSvid;
  readonly messageBytes: number;
}

/** The error that a gRPC status in headers or trailers stands for, if it has a reason. */
export function errorIn(headers: IncomingHttpHeaders): PhaselockError | undefined {
  const reason = headers[REASON_HEADER];
  return reason ? remoteError(String(reason), unescape(String(headers['grpc-message']))) : undefined;
}

function openExchange(socket: TLSSocket, peer: VerifiedSvid): Promise<Dialed> {
  return new Promise((resolve, reject) => {
    const session = connectHttp2('https://localhost', {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: WINDOW_BYTES },
      maxSessionMemory: 4096,
    });
    session
      .on('error', () => socket.destroy())
      .once('connect', () => session.destroyed || session.setLocalWindowSize(WINDOW_BYTES));
    const stream = session.request({
      ':method': 'POST',
      ':path': EXCHANGE_PATH,
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    // In TLS 1.3 a client learns only now that its certificate was refused.
    const closed = () =>
      reject(new Error('it closed the connection: it is stopping, or does not trust this SVID (see its log)'));
    stream.on('error', closed).once('close', closed);
    stream.once('response', (headers) => {
      const messageBytes = Number(headers[MESSAGE_BYTES_HEADER]);
      if (messageBytes > 0) resolve({ socket, session, stream, peer, messageBytes });
      else reject(errorIn(headers) ?? new Error('it is not a Phaselock server'));
    });
  });
}

/**
 * Connects, verifies the server and opens the stream. Rejects with the server's own refusal, or a TransportFailure.
 * This is node:http2 and not a grpc-js channel, which hides its sockets: they must be verified against the right trust
 * domain, cut when trust ends, and known to have sent nothing.
 */
export async function dial(address: Address, identity: Identity, expect: readonly string[]): Promise<Dialed> {
  const failure = (cause: string) => new TransportFailure(`${formatAddress(address)}: ${cause}`, false);
  const { credentials } = identity;
  if (!credentials) throw failure(`the identity ${identity.id} is withdrawn`);
  const socket = connectTls({
    ...address,
    secureContext: credentials.secureContext,
    ALPNProtocols: ['h2'],
    rejectUnauthorized: true,
    // The SPIFFE ID, checked below, takes the place of a host name.
    checkServerIdentity: () => undefined,
  });
  socket
    .setNoDelay()
    .unref()
    .on('error', () => socket.destroy());
  let timedOut = false;
  const timer = setTimeout(() => {
    timedOut = true;
    socket.destroy(new Error('timeout'));
  }, DIAL_MS).unref();

  let verified = false;
  try {
    await once(socket, 'secureConnect');
    const peer = credentials.verifyPeer(socket);
    if (!expect.some((pattern) => matchesId(pattern, peer.id)))
      throw new Error(`it is ${peer.id}, not ${expect.join(' or ')}`);
    verified = true;
    return await openExchange(socket, peer);
  } catch (error) {
    socket.destroy();
    if (verified && error instanceof PhaselockError) throw error;
    throw failure(timedOut ? `no answer within ${DIAL_MS} ms` : messageOf(error));
  } finally {
    clearTimeout(timer);
  }
}
