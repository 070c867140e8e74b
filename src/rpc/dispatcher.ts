import { fail, PhaselockError, quote, toPhaselockError } from '../core/errors.js';
import type { Verdict } from '../gen/phaselock/v1/common.js';
import type { SpiffeId } from '../identity/spiffe-id.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { decodeRequest, encode } from './codec.js';
import type { RpcLimits } from './limits.js';
import type { Load, RpcMetrics } from './metrics.js';
import type { Peer } from './peer.js';
import { tooLarge } from './protocol.js';
import type { ServerCall } from './server-call.js';
import type { Method, Service } from './service.js';

/** Methods that do not exist, and those of health, reflection and batching, share one label. */
const OTHER = 'other';

/** The one path of every call, unary or in a frame: identity, limits, decoding, the handler, metrics and errors. */
export class Dispatcher {
  readonly methods: ReadonlyMap<string, Method>;

  constructor(
    private readonly services: readonly Service[],
    readonly limits: RpcLimits,
    readonly load: Load,
    private readonly metrics: RpcMetrics,
    private readonly telemetry: Telemetry,
  ) {
    this.methods = new Map(services.flatMap(({ methods }) => methods.map((method) => [method.path, method])));
  }

  /** Throws unless some service would take calls from this peer. */
  requireKnown(peer: SpiffeId): void {
    let refusal: unknown;
    for (const service of this.services) {
      try {
        return void service.authorize(peer);
      } catch (error) {
        refusal ??= error;
      }
    }
    throw refusal;
  }

  /** Returns the encoded response or the error for the caller. It never rejects. */
  async dispatch(peer: Peer, path: string, payload: Buffer, call: ServerCall): Promise<Buffer | PhaselockError> {
    const started = performance.now();
    const { load, limits } = this;
    const { tracer } = this.telemetry;
    const bytes = payload.length + call.ticket.length;
    peer.calls++;
    load.calls.add(peer.svid.id, 1);
    load.bytes.add(peer.svid.id, bytes);
    try {
      const method = this.methods.get(path) ?? fail('INVALID_REQUEST', `there is no method ${quote(path)} here`);
      const response = await (tracer
        ? tracer.span('SERVER', method.label, call.traceparent, () => this.#run(peer, method, payload, call))
        : this.#run(peer, method, payload, call));
      const reply = encode(method.responseType, response);
      if (reply.length > limits.messageBytes) {
        fail('LIMIT_EXCEEDED', `the response is larger than ${limits.messageBytes} bytes`);
      }
      const verdict = (response as { result?: { verdict?: Verdict } }).result?.verdict;
      const control = verdict?.control.replace('CONTROL_STATUS_', '') ?? 'PASS';
      this.metrics.countCall(method.label, control, verdict?.reason ?? '', performance.now() - started);
      return reply;
    } catch (error) {
      return this.refuse(peer, path, call.explain(error), performance.now() - started);
    } finally {
      call.end();
      peer.calls--;
      load.calls.add(peer.svid.id, -1);
      load.bytes.add(peer.svid.id, -bytes);
    }
  }

  /** Counts and logs a call that did not pass, and returns what the caller may know. */
  refuse(peer: Peer, path: string, thrown: unknown, elapsedMs = 0): PhaselockError {
    const error = toPhaselockError(thrown);
    const method = this.methods.get(path)?.label ?? OTHER;
    this.metrics.countCall(method, error.control, error.reason, elapsedMs);
    const level = error.reason === 'INTERNAL' ? 'error' : 'debug';
    this.telemetry.log[level]({ err: thrown, method, peer: peer.svid.id }, 'a call did not pass');
    return error;
  }

  #run({ svid, calls }: Peer, method: Method, payload: Buffer, call: ServerCall): Promise<unknown> {
    const { load, limits } = this;
    const now = Date.now();
    if (now >= svid.expiresAt) fail('IDENTITY_DENIED', `the SVID of ${svid.id} has expired`);
    call.caller = method.authorize(svid.id);
    if (payload.length > limits.messageBytes) throw tooLarge(limits.messageBytes);
    if (calls > limits.streams) fail('OVERLOADED', `this connection has ${limits.streams} calls in flight`);
    if (load.calls.isExceededFor(svid.id)) fail('OVERLOADED', `the server has ${limits.calls} calls in flight`);
    if (load.bytes.isExceededFor(svid.id)) throw outOfRoom(limits);
    if (now >= call.deadline) fail('DEADLINE_EXCEEDED', 'the deadline passed before the call began');
    return method.handle(decodeRequest(method.requestType, payload), call);
  }
}

export const outOfRoom = ({ bytesInFlight }: RpcLimits): PhaselockError =>
  new PhaselockError('OVERLOADED', `the server has ${bytesInFlight} bytes in flight`);
