import type { TLSSocket } from 'node:tls';
import { Server, ServerCredentials, type sendUnaryData, type ServerUnaryCall } from '@grpc/grpc-js';
import { PhaselockError } from '../core/errors.js';
import type { Dispatcher } from './dispatcher.js';
import { gate } from './gate.js';
import type { Peer } from './peer.js';
import { BATCH_BYTES, EXCHANGE_PATH, TICKET_HEADER } from './protocol.js';
import { ServerCall } from './server-call.js';
import type { StandardServices } from './standard-services.js';
import { toStatus } from './status.js';

// The dispatcher decodes and encodes, so that a malformed message gets a reason.
const asIs = (bytes: Buffer) => bytes;

/**
 * Speaks gRPC on a connection whose peer is verified. Each gets a grpc-js server of its own, whose handlers then know
 * the peer without reading a certificate. Returns the function that sends GOAWAY and lets open streams finish.
 */
export function serveGrpc(
  socket: TLSSocket,
  peer: Peer,
  dispatcher: Dispatcher,
  standard: StandardServices,
): () => void {
  const { limits } = dispatcher;
  const server = new Server({
    interceptors: [gate(peer, dispatcher)],
    'grpc.enable_channelz': 0,
    'grpc.max_concurrent_streams': limits.streams,
    'grpc.max_receive_message_length': limits.messageBytes + 2 * BATCH_BYTES,
  });

  function serveUnary(unary: ServerUnaryCall<Buffer, Buffer>, respond: sendUnaryData<Buffer>): void {
    const header = (name: string) => String(unary.metadata.get(name)[0] ?? '');
    const call = new ServerCall(header(TICKET_HEADER), header('traceparent'), Number(unary.getDeadline()));
    let unsentBytes = 0;
    // grpc-js emits this at every end of a call.
    unary.once('cancelled', () => {
      call.cancel();
      peer.hold(-unsentBytes);
    });
    void dispatcher.dispatch(peer, unary.getPath(), unary.request, call).then((outcome) => {
      if (unary.cancelled) return;
      if (outcome instanceof PhaselockError) return respond(toStatus(outcome));
      unsentBytes = outcome.length;
      peer.hold(unsentBytes);
      respond(null, outcome);
    });
  }

  for (const path of dispatcher.methods.keys()) server.register(path, serveUnary, asIs, asIs, 'unary');
  // The gate serves it, so this handler never runs.
  server.register(EXCHANGE_PATH, () => {}, asIs, asIs, 'bidi');
  standard.addTo(server);

  // TLS is done by now: "insecure" only keeps grpc-js from adding a second layer.
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  injector.injectConnection(socket);
  return () => injector.destroy();
}
