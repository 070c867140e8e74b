import type { ServerHttp2Stream } from 'node:http2';
import { Metadata, status, type ServerInterceptingCallInterface } from '@grpc/grpc-js';
import { fail, PhaselockError } from '../core/errors.js';
import { ExchangeRequest, ExchangeResponse, type CallFrame, type ReplyFrame } from '../gen/phaselock/v1/batch.js';
import { decodeRequest, encode } from './codec.js';
import type { Dispatcher } from './dispatcher.js';
import { splitMessages, withPrefix } from './framing.js';
import { InFlight } from './in-flight.js';
import { Outbox } from './outbox.js';
import type { Peer } from './peer.js';
import { BATCH_BYTES, FRAME_OVERHEAD, MAX_CALL_MS, MESSAGE_BYTES_HEADER, tooLarge } from './protocol.js';
import { ServerCall } from './server-call.js';

/** Refusals take room too, so a peer that sends and does not read is cut off. */
const MAX_UNSENT_REPLIES = 32_768;
const MAX_FRAMES = 1024;
const EMPTY = Buffer.alloc(0);

/** What the gate keeps of a stream. */
export interface Guard {
  readonly call: Pick<ServerInterceptingCallInterface, 'sendMetadata' | 'sendStatus'>;
  /** Ends the stream with this error. */
  refuse(error: unknown): void;
  isRefused(): boolean;
  /** Says that the bytes which have arrived are no longer a message on its way. */
  release(): void;
}

/** The server's side of BatchService/Exchange. */
export function serveExchange(stream: ServerHttp2Stream, guard: Guard, peer: Peer, dispatcher: Dispatcher): void {
  const { messageBytes } = dispatcher.limits;
  const running = new InFlight<ServerCall>();
  const unsent = { replies: 0, bytes: 0 };
  let state: 'open' | 'half-closed' | 'closed' = 'open';

  function hold(replies: number, bytes: number): void {
    unsent.replies += replies;
    unsent.bytes += bytes;
    peer.unsentReplies += replies;
    peer.hold(bytes);
  }

  const outbox = new Outbox<ReplyFrame>((frames, bytes, written) => {
    if (!stream.writable) close();
    if (state === 'closed') return;
    stream.write(withPrefix(encode(ExchangeResponse, { frames })), () => {
      if (state === 'closed') return;
      hold(-frames.length, -bytes);
      written();
      endIfDone();
    });
  });

  function endIfDone(): void {
    if (state === 'half-closed' && running.size === 0 && unsent.replies === 0)
      guard.call.sendStatus({ code: status.OK, details: 'OK' });
  }

  function close(): void {
    if (state === 'closed') return;
    state = 'closed';
    hold(-unsent.replies, -unsent.bytes);
    for (const call of running.values()) call.cancel();
  }

  function reply(id: number, outcome: Buffer | PhaselockError): void {
    running.delete(id);
    if (state === 'closed') return;
    const frame =
      outcome instanceof PhaselockError
        ? { id, payload: EMPTY, reason: outcome.reason, message: outcome.message }
        : { id, payload: outcome, reason: '', message: '' };
    const bytes = frame.payload.length + frame.message.length + FRAME_OVERHEAD;
    hold(1, bytes);
    outbox.add(frame, bytes);
    if (peer.unsentReplies > MAX_UNSENT_REPLIES) {
      close();
      peer.disconnect('it does not read its replies');
    }
  }

  function receive({ id, method, payload, ticket, timeoutMs, traceparent, cancel }: CallFrame): void {
    if (cancel) return running.get(id)?.cancel();
    if (running.get(id)) fail('INVALID_REQUEST', `call ${id} is still in flight on this stream`);
    const call = new ServerCall(ticket, traceparent, Date.now() + (timeoutMs || MAX_CALL_MS));
    running.add(id, call);
    void dispatcher.dispatch(peer, method, payload, call).then((outcome) => reply(id, outcome));
  }

  const split = splitMessages(
    (message) => {
      guard.release();
      const { frames } = decodeRequest(ExchangeRequest, message);
      if (frames.length > MAX_FRAMES) fail('LIMIT_EXCEEDED', `a message has more than ${MAX_FRAMES} frames`);
      frames.forEach(receive);
    },
    (bytes) => {
      if (bytes > messageBytes + 2 * BATCH_BYTES) throw tooLarge(messageBytes);
    },
  );
  stream.on('data', (chunk: Buffer) => {
    if (guard.isRefused() || !stream.writable) close();
    if (state === 'closed') return;
    try {
      split(chunk);
    } catch (error) {
      close();
      guard.refuse(error);
    }
  });
  stream.on('end', () => {
    if (state === 'open') state = 'half-closed';
    endIfDone();
  });
  // Its side finishes with any status, such as the one that grpc-js sends at the stream's deadline.
  stream.once('finish', close).once('close', close).resume();

  const accepted = new Metadata();
  accepted.set(MESSAGE_BYTES_HEADER, String(messageBytes));
  guard.call.sendMetadata(accepted);
}
