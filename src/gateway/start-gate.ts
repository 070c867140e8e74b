import { PhaselockError } from '../core/errors.js';
import type { Reason } from '../core/reasons.js';

/**
 * The one point that a call passes just before its first byte is written. Once the gate is shut, whether the call was
 * sent is settled for good, whatever is still resolving or connecting: NOT_EXECUTED rests on that.
 */
export class StartGate {
  #state: 'open' | 'passed' | 'shut' = 'open';
  #timer: NodeJS.Timeout | undefined;
  #awaited: readonly [Reason, string] = ['DEADLINE_EXCEEDED', 'the journal'];

  /** `startBy` is on the clock of `performance.now()`. */
  constructor(private readonly startBy: number) {}

  /** Names what the call now waits for, which takes the blame if time runs out. */
  awaits(reason: Reason, what: string): void {
    this.#check();
    this.#awaited = [reason, what];
  }

  /** Gives up on `work` if it has not passed the gate in time. */
  watch<Result>(work: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#state === 'open') {
        this.#timer = setTimeout(() => reject(this.#late()), Math.max(1, this.startBy - performance.now()));
      }
      work.then(resolve, reject);
    });
  }

  /** Throws if it is too late, or if the call has passed once already. */
  pass(): void {
    this.#check();
    this.#state = 'passed';
    clearTimeout(this.#timer);
  }

  /** Returns whether any of the call may have been sent. */
  shut(): boolean {
    clearTimeout(this.#timer);
    if (this.#state === 'open') this.#state = 'shut';
    return this.#state === 'passed';
  }

  #check(): void {
    if (this.#state !== 'open' || performance.now() >= this.startBy) throw this.#late();
  }

  #late(): PhaselockError {
    const [reason, what] = this.#awaited;
    return new PhaselockError(reason, `the time to start the call ran out while waiting for ${what}`);
  }
}
