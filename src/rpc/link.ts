import type { IncomingHttpHeaders } from 'node:http2';
import { messageOf } from '../core/errors.js';
import { CallFrame, ExchangeRequest, ExchangeResponse, type ReplyFrame } from '../gen/phaselock/v1/batch.js';
import type { Identity } from '../identity/identity.js';
import { decode, encode } from './codec.js';
import { errorIn, type Dialed } from './dial.js';
import { remoteError, TransportFailure } from './failures.js';
import { splitMessages, withPrefix } from './framing.js';
import { InFlight } from './in-flight.js';
import { Outbox } from './outbox.js';
import { FRAME_OVERHEAD, tooLarge } from './protocol.js';
import { supervise } from './supervise.js';

export type Request = Omit<CallFrame, 'id' | 'cancel'>;

/** Hears of a call's end once: the response, the server's refusal, or a TransportFailure. */
export type Settle = (outcome: Buffer | Error) => void;

const PING_MS = 2000;
const MAX_SILENT_PINGS = 5;

/** The client's side of one BatchService/Exchange stream, on a connection of its own. */
export class Link {
  /** A `stale` link should be replaced, and serves until it is. One that is `ending` only finishes its calls. */
  #state: 'fresh' | 'stale' | 'ending' = 'fresh';
  #lastId = 0;
  #silentPings = 0;
  #pending = new InFlight<{ frame: CallFrame; settle: Settle }>();
  readonly #outbox = new Outbox<CallFrame>((frames, _bytes, written) => {
    const { stream } = this.dialed;
    if (stream.writable) stream.write(withPrefix(encode(ExchangeRequest, { frames })), written);
  });

  constructor(
    private readonly dialed: Dialed,
    identity: Identity,
  ) {
    const { socket, session, stream, peer } = dialed;
    const split = splitMessages((message) => decode(ExchangeResponse, message).frames.forEach(this.#receive));
    stream.on('data', (chunk: Buffer) => {
      this.#silentPings = 0;
      try {
        split(chunk);
      } catch (error) {
        this.destroy(`a reply is malformed: ${messageOf(error)}`);
      }
    });
    let cause = 'the connection was lost';
    stream.once('trailers', (trailers: IncomingHttpHeaders) => (cause = errorIn(trailers)?.message ?? cause));
    stream.once('end', () => this.destroy(cause)).once('close', () => this.destroy(cause));
    session.once('goaway', () => this.end());

    const pings = setInterval(() => this.#checkPulse(), PING_MS).unref();
    socket.once('close', () => {
      clearInterval(pings);
      this.destroy(cause);
    });
    supervise(socket, peer, identity, {
      retire: () => (this.#state = this.isUsable ? 'stale' : 'ending'),
      disconnect: (why) => this.destroy(why),
    });
    if (session.closed) this.end();
  }

  get isUsable(): boolean {
    return this.#state !== 'ending';
  }

  get isFresh(): boolean {
    return this.#state === 'fresh';
  }

  /** Throws if the request is too large. The returned function gives the call up, and says whether it may be sent. */
  send(request: Request, settle: Settle): () => boolean {
    const { method, payload, ticket, timeoutMs, traceparent } = request;
    const bytes = payload.length + Buffer.byteLength(ticket) + Buffer.byteLength(traceparent);
    if (bytes > this.dialed.messageBytes) throw tooLarge(this.dialed.messageBytes);
    const id = (this.#lastId = (this.#lastId + 1) >>> 0);
    const frame = { id, method, payload, ticket, timeoutMs, traceparent, cancel: false };
    this.#pending.add(id, { frame, settle });
    this.#outbox.add(frame, bytes + FRAME_OVERHEAD);
    return () => {
      const maybeSent = !this.#outbox.withdraw(frame);
      if (maybeSent) this.#outbox.add(CallFrame.create({ id, cancel: true }), FRAME_OVERHEAD);
      this.#forget(id);
      return maybeSent;
    };
  }

  /** Takes no more calls, and closes once those in flight are answered. */
  end(): void {
    this.#state = 'ending';
    if (this.#pending.size === 0) this.destroy('it was retired');
  }

  destroy(cause: string): void {
    this.#state = 'ending';
    this.dialed.session.destroy();
    this.dialed.socket.destroy();
    const pending = this.#pending.values();
    this.#pending = new InFlight();
    for (const { frame, settle } of pending) settle(new TransportFailure(cause, !this.#outbox.withdraw(frame)));
  }

  readonly #receive = ({ id, payload, reason, message }: ReplyFrame): void => {
    this.#pending.get(id)?.settle(reason ? remoteError(reason, message) : payload);
    this.#forget(id);
  };

  #forget(id: number): void {
    this.#pending.delete(id);
    if (!this.isUsable) this.end();
  }

  /** A frozen peer or a cut cable closes nothing. Counting pings, not time, spares the peer when this process stalls. */
  #checkPulse(): void {
    const { session } = this.dialed;
    if (this.#pending.size === 0 && this.#silentPings === 0) return;
    if (this.#silentPings++ === MAX_SILENT_PINGS) return this.destroy('it stopped answering');
    // After GOAWAY Node sends no pings, and the calls' deadlines bound the wait.
    if (session.closed || session.destroyed) this.#silentPings = 0;
    else session.ping((error) => error ?? (this.#silentPings = 0));
  }
}
