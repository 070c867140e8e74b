import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, PhaselockError } from '../core/errors.js';
import type { Reason } from '../core/reasons.js';
import type { Identity } from '../identity/identity.js';
import type { Tracer } from '../telemetry/tracer.js';
import { runCall } from './client-call.js';
import { decode, encodeRequest } from './codec.js';
import { markNeverSent, wasNeverSent } from './failures.js';
import { Pool } from './pool.js';
import {
  labelOf,
  MAX_CALL_MS,
  pathOf,
  type MethodDefinition,
  type RequestOf,
  type ResponseOf,
  type ServiceDefinition,
} from './protocol.js';

export { wasNeverSent };

const DEFAULT_TIMEOUT_MS = 30_000;
const READY_POLL_MS = 50;
const MAX_CALLS = 16_384;
const MAX_BYTES = 256 * 1024 * 1024;

export interface CallOptions {
  readonly ticket?: string;
  /** For all attempts together. The default is 30 s, the most an hour. */
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
  readonly traceparent?: string;
}

/** Each method throws a PhaselockError with the server's reason and message. */
export type Client<Definition extends ServiceDefinition> = {
  readonly [Name in keyof Definition['methods']]: (
    request: RequestOf<Definition['methods'][Name]>,
    options?: CallOptions,
  ) => Promise<ResponseOf<Definition['methods'][Name]>>;
};

export interface ConnectOptions {
  /** Replicas, as `host:port` or `unix:/path`. Calls spread over every address of every name. */
  readonly targets: readonly string[];
  readonly identity: Identity;
  /** ID patterns, one of which the server must match. */
  readonly expect: readonly string[];
  /** The reason to give when no server can be reached. */
  readonly unavailable: Reason;
  /** With a tracer, a call made while serving another joins its trace. */
  readonly telemetry?: { readonly tracer?: Tracer };
}

export interface Connection {
  service<Definition extends ServiceDefinition>(definition: Definition): Client<Definition>;
  /** Resolves once some server has accepted this identity; else throws with the last cause. */
  ready(timeoutMs: number): Promise<void>;
  /** Refuses new calls. Those in flight finish. */
  close(): void;
}

/** Dials at the first call. A call is sent again only if it never left, or its method has an idempotency level. */
export function connect({ targets, identity, expect, unavailable, telemetry }: ConnectOptions): Connection {
  const pool = new Pool(targets, identity, expect);
  const inFlight = { calls: 0, bytes: 0 };
  const refuse = (reason: Reason, message: string) => markNeverSent(new PhaselockError(reason, message));

  async function call(
    path: string,
    method: MethodDefinition,
    message: unknown,
    options: CallOptions,
  ): Promise<unknown> {
    const { ticket = '', traceparent = '', signal } = options;
    const timeoutMs = Math.min(Math.ceil(options.timeoutMs ?? DEFAULT_TIMEOUT_MS), MAX_CALL_MS);
    if (!(timeoutMs > 0)) throw refuse('DEADLINE_EXCEEDED', 'the deadline passed before the call began');
    if (inFlight.calls >= MAX_CALLS || inFlight.bytes >= MAX_BYTES) {
      throw refuse('OVERLOADED', 'too many calls are waiting for this server');
    }
    let payload: Buffer;
    try {
      payload = encodeRequest(method.requestType, message);
    } catch (error) {
      throw refuse('INVALID_REQUEST', `the request does not fit its type: ${messageOf(error)}`);
    }

    inFlight.calls++;
    inFlight.bytes += payload.length;
    try {
      const request = { method: path, payload, ticket, timeoutMs, traceparent };
      const repeatable = ['IDEMPOTENT', 'NO_SIDE_EFFECTS'].includes(method.options.idempotencyLevel ?? '');
      return decode(method.responseType, await runCall(pool, { request, repeatable, unavailable, signal }));
    } finally {
      inFlight.calls--;
      inFlight.bytes -= payload.length;
    }
  }

  function bindMethod(path: string, method: MethodDefinition) {
    const tracer = telemetry?.tracer;
    return (message: unknown, options: CallOptions = {}) =>
      tracer
        ? tracer.span('CLIENT', labelOf(path), options.traceparent, (traceparent) =>
            call(path, method, message, { ...options, traceparent }),
          )
        : call(path, method, message, options);
  }

  async function ready(timeoutMs: number): Promise<void> {
    let failure = new PhaselockError(unavailable, `cannot reach the server within ${timeoutMs} ms`);
    const waiting = new AbortController();
    async function keepTrying(): Promise<void> {
      while (!pool.isClosed && !waiting.signal.aborted) {
        try {
          if (!pool.pick()) await pool.open();
          return;
        } catch (error) {
          if (error instanceof PhaselockError) throw error;
          failure = new PhaselockError(unavailable, `cannot reach the server: ${messageOf(error)}`);
        }
        await sleep(READY_POLL_MS, undefined, { ref: false });
      }
      throw failure;
    }
    const timeout = sleep(timeoutMs, undefined, waiting).then(() => Promise.reject(failure));
    await Promise.race([keepTrying(), timeout]).finally(() => waiting.abort());
  }

  return {
    service: <Definition extends ServiceDefinition>(definition: Definition) =>
      Object.fromEntries(
        Object.entries(definition.methods).map(([key, method]) => [
          key,
          bindMethod(pathOf(definition, method), method),
        ]),
      ) as Client<Definition>,
    ready,
    close: () => pool.close(),
  };
}
