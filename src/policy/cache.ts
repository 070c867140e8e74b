import { LRUCache } from 'lru-cache';
import { fail } from '../core/errors.js';
import { assertUsable, verifyBundle, type PolicyTrust, type VerifiedPolicy } from './bundle.js';

/** Verified policies by digest, for a daemon that gets its bundles from the broker and trusts only their signatures. */
export class PolicyCache {
  readonly #policies = new LRUCache<string, VerifiedPolicy>({ max: 32 });
  readonly #loading = new Map<string, Promise<VerifiedPolicy>>();

  constructor(private readonly trust: PolicyTrust) {}

  /** Fetches again when the bundle in hand has expired or lost its key, since the policy may have been signed anew. */
  async get(
    { digest, tenant, now }: { digest: string; tenant: string; now: number },
    fetch: () => Promise<string>,
  ): Promise<VerifiedPolicy> {
    const { keys } = this.trust;
    let policy = this.#policies.get(digest);
    if (!policy || now >= policy.expiresAt || !keys.find('policy', policy.keyId)) {
      let loading = this.#loading.get(digest);
      if (!loading) {
        loading = this.#load(digest, now, fetch).finally(() => this.#loading.delete(digest));
        this.#loading.set(digest, loading);
      }
      policy = await loading;
    }
    assertUsable(policy, { tenant, now, keys });
    return policy;
  }

  async #load(digest: string, now: number, fetch: () => Promise<string>): Promise<VerifiedPolicy> {
    const policy = verifyBundle(await fetch(), this.trust, now);
    if (policy.digest !== digest) fail('POLICY_INVALID', 'the policy bundle is not the one that the task is pinned to');
    this.#policies.set(digest, policy);
    return policy;
  }
}
