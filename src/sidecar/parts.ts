import type { ContextStore } from '../context/store/store.js';
import type { KeyRing } from '../core/keys.js';
import type { VerifiedPolicy } from '../policy/bundle.js';
import type { Logger } from '../telemetry/logger.js';
import type { Authority, Standing } from './authority.js';
import type { SidecarMetrics } from './metrics.js';
import type { Sessions } from './sessions.js';
import type { Ledger } from './transitions/ledger.js';

/** What all of a sidecar's work shares. */
export interface Parts {
  readonly store: ContextStore;
  readonly ledger: Ledger;
  readonly sessions: Sessions;
  /** By session: the write that the store holds and the broker may not have heard of. */
  readonly undelivered: Map<string, { readonly outbox: string; readonly digest: string }>;
  /** Public keys alone. */
  readonly trusted: KeyRing;
  readonly metrics: SidecarMetrics;
  readonly log: Logger;
  /** A policy that this sidecar has verified for the task's tenant at the broker's time. */
  policy(standing: Standing, digest: string): Promise<VerifiedPolicy>;
}

/** One request's work on one session. */
export interface Work extends Parts {
  readonly authority: Authority;
}
