import { PhaselockError } from '../core/errors.js';
import type { Reason } from '../core/reasons.js';
import { markNeverSent, TransportFailure } from './failures.js';
import type { Request } from './link.js';
import type { Pool } from './pool.js';

/** The pause before each further attempt. */
const RETRY_DELAYS_MS = [0, 50, 150];

export interface CallPlan {
  readonly request: Request;
  /** Whether the proto gives the method an idempotency level. */
  readonly repeatable: boolean;
  readonly unavailable: Reason;
  readonly signal: AbortSignal | undefined;
}

/** Runs one call to its end: a response, a refusal, its deadline, its signal or its last attempt. */
export function runCall(pool: Pool, { request, repeatable, unavailable, signal }: CallPlan): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const started = performance.now();
    let [attempts, maybeSent, ended] = [0, false, false];
    let abandon: (() => boolean) | undefined;
    let pause: NodeJS.Timeout | undefined;

    function end(outcome: Buffer | Error): void {
      if (ended) return;
      ended = true;
      clearTimeout(deadline);
      clearTimeout(pause);
      signal?.removeEventListener('abort', cancel);
      if (abandon?.()) maybeSent = true;
      if (!(outcome instanceof Error)) resolve(outcome);
      else reject(maybeSent ? outcome : markNeverSent(outcome));
    }

    function retry(failure: TransportFailure): void {
      const delay = RETRY_DELAYS_MS[attempts++];
      if (delay !== undefined && (repeatable || !maybeSent)) pause = setTimeout(attempt, delay);
      else end(new PhaselockError(unavailable, `cannot reach the server: ${failure.message}`));
    }

    function settle(outcome: Buffer | Error): void {
      abandon = undefined;
      const failed = outcome instanceof TransportFailure;
      maybeSent ||= !failed || outcome.maybeSent;
      if (failed) retry(outcome);
      else end(outcome);
    }

    function notOpened(error: PhaselockError | TransportFailure): void {
      if (ended) return;
      if (error instanceof TransportFailure) retry(error);
      // Calls that waited together share the error, and each marks its own.
      else end(new PhaselockError(error.reason, error.message));
    }

    function attempt(justOpened = false): void {
      if (ended) return;
      if (pool.isClosed) return end(new PhaselockError(unavailable, 'the connection is closed'));
      const link = pool.pick();
      if (!link && justOpened) return retry(new TransportFailure('the server is going away', false));
      if (!link) return void pool.open().then(() => attempt(true), notOpened);
      const timeoutMs = Math.max(1, Math.ceil(request.timeoutMs - (performance.now() - started)));
      try {
        abandon = link.send({ ...request, timeoutMs }, settle);
      } catch (error) {
        end(error as Error);
      }
    }

    const cancel = () => end(new PhaselockError('CANCELLED', 'the call was cancelled'));
    const expire = () =>
      end(
        abandon
          ? new PhaselockError('DEADLINE_EXCEEDED', `no answer within ${request.timeoutMs} ms`)
          : new PhaselockError(unavailable, `cannot reach the server within ${request.timeoutMs} ms`),
      );
    // Sockets do not keep the process alive. This timer does, for as long as the call lasts.
    const deadline = setTimeout(expire, request.timeoutMs);
    signal?.addEventListener('abort', cancel);
    if (signal?.aborted) cancel();
    else attempt();
  });
}
