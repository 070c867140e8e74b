import type { SpiffeId } from '../identity/spiffe-id.js';

/** The most of a limit that one identity can keep from the others. */
export const shareOf = (limit: number): number => Math.ceil(0.75 * limit);

/**
 * A limit that all peers share. An identity that is alone may use all of it, but what it holds beyond its share counts
 * against itself only, so the others still find room.
 */
export class Budget {
  total = 0;
  /** The total, with each identity's part cut to the share. */
  #shared = 0;
  readonly #share: number;
  readonly #held = new Map<SpiffeId, number>();

  constructor(private readonly limit: number) {
    this.#share = shareOf(limit);
  }

  heldBy(id: SpiffeId): number {
    return this.#held.get(id) ?? 0;
  }

  /** A negative amount gives back. */
  add(id: SpiffeId, amount: number): void {
    const before = this.heldBy(id);
    const after = before + amount;
    if (after === 0) this.#held.delete(id);
    else this.#held.set(id, after);
    this.total += amount;
    this.#shared += Math.min(after, this.#share) - Math.min(before, this.#share);
  }

  isExceededFor(id: SpiffeId): boolean {
    return this.#shared + Math.max(0, this.heldBy(id) - this.#share) > this.limit;
  }
}
