/** Encrypted items. Stores never look inside. */
export interface StoredBox {
  readonly id: number;
  readonly box: Buffer;
}

/** What a store keeps beside a context's items. A write replaces all of it. */
export interface StoredState {
  readonly revision: number;
  /** The digest of `header`. It differs for every write, so it also names the write. */
  readonly digest: string;
  readonly header: string;
  /**
   * The evidence of the write that made this revision, with its MAC. One slot is enough, because a write is only made
   * on a revision that the broker has recorded.
   */
  readonly outbox: string;
}

export interface StoredContext extends StoredState {
  /** In id order. */
  readonly boxes: readonly StoredBox[];
}

interface Write {
  readonly state: StoredState;
  /** Each takes the place of any box with its id. */
  readonly boxes: readonly StoredBox[];
  /** Everything under the scope expires this long after the write, by the store's clock. */
  readonly lifetimeMs: number;
}

export interface Append extends Write {
  /** The digest that the context must have now; undefined if it must not exist yet. */
  readonly expected: string | undefined;
  /** The ids of the boxes to delete. */
  readonly emptied: readonly number[];
}

/** A transition's write: `boxes` replace all earlier ones. */
export interface Swap extends Write {
  /** As for an append, with the sequence of the last swap (0 if none). A reset expects nothing. */
  readonly expected: { readonly digest: string | undefined; readonly sequence: number } | 'anything';
  readonly sequence: number;
  readonly tokenDigest: string;
  readonly leaseExpiresAt: number;
}

/** No other answer of a store counts as a finding (T26). */
export const SWAP_REJECTIONS = ['REVISION_CONFLICT', 'SEQUENCE_STALE', 'TOKEN_REPLAY', 'LEASE_EXPIRED'] as const;
export type SwapRejection = (typeof SWAP_REJECTIONS)[number];

/**
 * Contexts by scope, which is 64 hex digits. Each method but `read` is one atomic step, and an expired context is an absent one.
 * A driver fault is thrown as STORE_UNAVAILABLE, after which a write may or may not have happened. Stored data of the
 * wrong shape is thrown as CONTEXT_CORRUPT by the reads, and does not stop a reset or a removal.
 */
export interface ContextStore {
  /** The same for all sidecars that share the data, and different otherwise. */
  readonly id: string;

  /** The state without the boxes. */
  peek(scope: string): Promise<StoredState | undefined>;

  /**
   * The state with the boxes whose id is `fromId` or more: by default, all. They may be read a step before the state, so
   * they are sure to be its own only if the state is one that the store had before the call.
   */
  read(scope: string, fromId?: number): Promise<StoredContext | undefined>;

  /** Repeating the write that made the current revision answers COMMITTED and changes nothing. */
  append(scope: string, append: Append): Promise<'COMMITTED' | 'REVISION_CONFLICT'>;

  /**
   * Repeating the swap that made the current revision answers COMMITTED. Otherwise it checks, in this order, that the
   * token is neither the last one nor barred (TOKEN_REPLAY), that the sequence is above the stored and the barred ones
   * and follows the expected one (SEQUENCE_STALE), the digest (REVISION_CONFLICT), and that the store's own clock is
   * strictly before the lease's end (LEASE_EXPIRED). Sequence and token persist with the boxes.
   */
  swap(scope: string, swap: Swap): Promise<'COMMITTED' | SwapRejection>;

  /**
   * Settles a swap whose fate is unknown: either this token made the last swap, or it and every sequence up to its own
   * are barred from now on. On an absent context the bar alone is kept, for `lifetimeMs`, and the context stays absent.
   */
  settle(
    scope: string,
    token: { sequence: number; digest: string },
    lifetimeMs: number,
  ): Promise<'COMMITTED' | 'BARRED'>;

  /** Deletes everything under the scope and returns how many records the same step still found. */
  remove(scope: string): Promise<number>;

  /** The clock that a swap checks its lease against, in Unix milliseconds. */
  now(): Promise<number>;

  close(): Promise<void>;
}
