import { PhaselockError } from '../core/errors.js';
import { MAX_CALL_MS } from './protocol.js';
import type { Call } from './service.js';

/** A call on its way through the server. Most end without their signal being read, and never pay for one. */
export class ServerCall implements Call<unknown> {
  caller: unknown;
  readonly deadline: number;
  #controller: AbortController | undefined;
  #timer: NodeJS.Timeout | undefined;
  #ended = false;

  constructor(
    readonly ticket: string,
    readonly traceparent: string,
    deadline: number,
  ) {
    this.deadline = Math.min(deadline, Date.now() + MAX_CALL_MS);
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (!this.#ended) this.#timer = setTimeout(() => this.#abort(true), this.deadline - Date.now());
    }
    return this.#controller.signal;
  }

  cancel(): void {
    if (!this.#ended) this.#abort(Date.now() >= this.deadline);
  }

  /** Node's own functions wrap an abort's reason in an AbortError, which is no internal fault. */
  explain(error: unknown): unknown {
    const signal = this.#controller?.signal;
    return signal?.aborted && error instanceof Error && error.name === 'AbortError' ? signal.reason : error;
  }

  end(): void {
    this.#ended = true;
    clearTimeout(this.#timer);
  }

  #abort(late: boolean): void {
    (this.#controller ??= new AbortController()).abort(
      late
        ? new PhaselockError('DEADLINE_EXCEEDED', 'the deadline passed')
        : new PhaselockError('CANCELLED', 'the caller cancelled the call or went away'),
    );
  }
}
