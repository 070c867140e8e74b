import { LRUCache } from 'lru-cache';
import type { Boxes } from '../context/boxes.js';
import type { Context } from '../context/context.js';
import type { Rules } from '../context/rules.js';
import type { Header } from '../context/stored.js';

/** A decrypted context with its key. It is used only after the store and the head have been found to agree with it. */
export interface OpenContext {
  readonly context: Context;
  readonly key: Buffer;
  readonly boxes: Boxes;
  header: Header;
  /** Of the header; empty while nothing has been written. */
  digest: string;
  /** Of its last write. */
  rules?: Rules;
  /** Live handles by grant, which the broker hands out again. They are kept nowhere but here. */
  readonly handles: Map<string, string>;
  /** The last export, which a caller may still hold. */
  lastExport?: { readonly id: string; readonly itemIds: ReadonlySet<number> };
}

const IDLE_MS = 60_000;

/** A short-lived, bounded cache of open contexts, and a queue for each session. Safety rests on neither. */
export class Sessions {
  readonly #cache: LRUCache<string, OpenContext>;
  readonly #tails = new Map<string, Promise<unknown>>();

  constructor(cacheBytes: number) {
    this.#cache = new LRUCache({
      maxSize: cacheBytes,
      // An item is held parsed and as text.
      // A context larger than the cache is kept as its only entry: decrypting it for each call would cost far more.
      sizeCalculation: ({ context }) => Math.min(cacheBytes, 4096 + 2 * context.size.bytes),
      ttl: IDLE_MS,
    });
  }

  get(session: string): OpenContext | undefined {
    return this.#cache.get(session);
  }

  /** Call it again after a write, so that the new size counts. */
  keep(session: string, open: OpenContext): OpenContext {
    this.#cache.delete(session);
    this.#cache.set(session, open);
    return open;
  }

  forget(session: string): void {
    this.#cache.delete(session);
  }

  forgetIdle(): void {
    this.#cache.purgeStale();
  }

  /** Runs `work` after the session's earlier work, so that one sidecar does not race itself. */
  inTurn<Result>(session: string, work: () => Promise<Result>): Promise<Result> {
    const result = this.#tails.get(session)?.then(work) ?? work();
    const release = () => {
      if (this.#tails.get(session) === tail) this.#tails.delete(session);
    };
    const tail = result.then(release, release);
    this.#tails.set(session, tail);
    return result;
  }
}
