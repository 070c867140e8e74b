import type { ServerHttp2Stream } from 'node:http2';
import {
  ServerInterceptingCall,
  status,
  type ServerInterceptingCallInterface,
  type ServerInterceptor,
} from '@grpc/grpc-js';
import { outOfRoom, type Dispatcher } from './dispatcher.js';
import { serveExchange } from './exchange.js';
import { refuseCompressed } from './framing.js';
import type { Peer } from './peer.js';
import { BATCH_BYTES, EXCHANGE_PATH, tooLarge } from './protocol.js';
import { toStatus } from './status.js';

/** All that one health or reflection stream may send. Their libraries keep requests outside the budget. */
const STANDARD_STREAM_BYTES = 16 * 1024;

/** Fields of grpc-js's innermost call. It offers no public view of a message that is still arriving. */
interface Internals {
  readonly stream: ServerHttp2Stream;
  readonly incomingEncoding: string;
}

/** Health and reflection encode their own answers, one at a time, so each counts with a nominal size. */
function countUnsent(call: ServerInterceptingCallInterface, stream: ServerHttp2Stream, peer: Peer): void {
  const sendMessage = call.sendMessage.bind(call);
  let unsent = 0;
  const setUnsent = (bytes: number) => {
    peer.hold(bytes - unsent);
    unsent = bytes;
  };
  stream.once('close', () => setUnsent(0));
  call.sendMessage = (message, sent) => {
    if (!stream.destroyed) setUnsent(STANDARD_STREAM_BYTES);
    sendMessage(message, () => {
      setUnsent(0);
      sent();
    });
  };
}

/**
 * Guards every stream before its messages are whole. An unknown peer is refused before any is read, and the bytes of
 * the others count as in flight from the moment they arrive.
 */
export const gate =
  (peer: Peer, dispatcher: Dispatcher): ServerInterceptor =>
  ({ path, requestStream }, call) => {
    const { load, limits } = dispatcher;
    const { stream, incomingEncoding } = call as unknown as Internals;
    const sendStatus = call.sendStatus.bind(call);
    let refused = false;
    const refuse = (error: unknown) => {
      if (!refused) sendStatus(toStatus(dispatcher.refuse(peer, path, error)));
      refused = true;
    };
    try {
      dispatcher.requireKnown(peer.svid.id);
      if (incomingEncoding !== 'identity') refuseCompressed();
    } catch (error) {
      return new ServerInterceptingCall(call, { start: () => refuse(error) });
    }

    // grpc-js refuses an oversized message by itself, with no reason.
    call.sendStatus = (result) =>
      result.code === status.RESOURCE_EXHAUSTED && !result.metadata
        ? refuse(tooLarge(limits.messageBytes))
        : sendStatus(result);

    const isStandard = path.startsWith('/grpc.');
    if (isStandard) countUnsent(call, stream, peer);
    // Exchange reads and writes its own messages, as its client does. grpc-js sends only its headers and its status.
    if (path === EXCHANGE_PATH) stream.removeAllListeners('data');
    let allowance = isStandard ? STANDARD_STREAM_BYTES : Infinity;
    let arrived = 0;
    const release = () => {
      peer.hold(-arrived);
      arrived = 0;
    };
    stream.once('close', release).on('data', ({ length }: Buffer) => {
      if (refused) return release();
      arrived += length;
      peer.hold(length);
      if ((allowance -= length) < 0) return refuse(tooLarge(STANDARD_STREAM_BYTES));
      // A small message may finish: the dispatcher then refuses its calls and leaves the stream open.
      if (arrived > 2 * BATCH_BYTES && load.bytes.isExceededFor(peer.svid.id)) refuse(outOfRoom(limits));
    });
    if (path === EXCHANGE_PATH) {
      const guard = { call, refuse, release, isRefused: () => refused };
      return new ServerInterceptingCall(call, { start: () => serveExchange(stream, guard, peer, dispatcher) });
    }
    return new ServerInterceptingCall(call, {
      start: (begin) =>
        begin({
          onReceiveMessage(message, next) {
            if (requestStream) release();
            if (!refused) next(message);
          },
          onReceiveHalfClose(next) {
            release();
            if (!refused) next();
          },
        }),
    });
  };
