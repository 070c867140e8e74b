import { BATCH_BYTES } from './protocol.js';

/** Gathers the frames of one event into one message. While a write is under way, frames wait here. */
export class Outbox<Frame> {
  #waiting = new Map<Frame, number>();
  #busy = false;

  constructor(private readonly write: (frames: Frame[], bytes: number, written: () => void) => void) {}

  add(frame: Frame, bytes: number): void {
    this.#waiting.set(frame, bytes);
    if (this.#busy) return;
    this.#busy = true;
    process.nextTick(this.#flush);
  }

  /** Takes a frame back. True means that it was never written. */
  withdraw(frame: Frame): boolean {
    return this.#waiting.delete(frame);
  }

  readonly #flush = (): void => {
    const frames: Frame[] = [];
    let total = 0;
    for (const [frame, bytes] of this.#waiting) {
      frames.push(frame);
      this.#waiting.delete(frame);
      if ((total += bytes) >= BATCH_BYTES) break;
    }
    // See InFlight for what a Map that lives long would cost.
    if (this.#waiting.size === 0) this.#waiting = new Map();
    this.#busy = frames.length > 0;
    if (this.#busy) this.write(frames, total, this.#flush);
  };
}
