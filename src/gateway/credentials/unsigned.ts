import type { Pair } from '../../policy/request-encoding.js';

/** A request that lacks only its credentials, apart from those in its body. */
export interface Unsigned {
  readonly method: string;
  readonly path: string;
  readonly query: readonly Pair[];
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
}
