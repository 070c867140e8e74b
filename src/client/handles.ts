import type { Handle } from '../gen/phaselock/v1/common.js';

/** A handle is passed over this long before it expires, so that it does not expire on the way. */
const MARGIN_MS = 250;

/** The unspent handles of one epoch. Each is with at most one call at a time. */
export class Handles {
  readonly #free = new Map<string, Handle>();
  readonly #lent = new Set<string>();

  constructor(readonly epoch: number) {}

  /** An export may offer a handle again that is already here, or out with a call. */
  add(handles: readonly Handle[]): void {
    const now = Date.now();
    for (const handle of handles) if (!this.#lent.has(handle.digest)) this.#free.set(handle.digest, handle);
    for (const { digest, expiresAt } of this.#free.values()) if (expiresAt <= now) this.#free.delete(digest);
  }

  lend(grant: string): Handle | undefined {
    const deadline = Date.now() + MARGIN_MS;
    for (const handle of this.#free.values()) {
      if (handle.grant !== grant || handle.expiresAt <= deadline) continue;
      this.#free.delete(handle.digest);
      this.#lent.add(handle.digest);
      return handle;
    }
    return undefined;
  }

  /** Ends a loan. Only handles that are known to be unspent are used again. */
  settle(handles: readonly Handle[], unspent: boolean): void {
    for (const { digest } of handles) this.#lent.delete(digest);
    if (unspent) this.add(handles);
  }
}
