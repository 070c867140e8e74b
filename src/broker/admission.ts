import { z } from 'zod';
import { fail, quote } from '../core/errors.js';
import { byteSize } from '../core/units.js';

/** For each tenant, on each replica. */
export const tenantLimits = z.strictObject({
  requestsPerSecond: z.int().positive().default(20_000),
  concurrentRequests: z.int().positive().default(512),
  /** Over a task's life, on all replicas together. Past it, the agent can only close the task. */
  evidencePerTask: byteSize.pipe(z.number().positive()).prefault('256MiB'),
});
export type TenantLimits = z.infer<typeof tenantLimits>;

/** Keeps one tenant from filling the database's queue. The rate is a bucket that holds one second's worth. */
export class Admission {
  readonly #tenants = new Map<string, { tokens: number; at: number; running: number }>();

  constructor(readonly limits: TenantLimits) {}

  async run<Result>(tenant: string | undefined, work: () => Promise<Result>): Promise<Result> {
    if (tenant === undefined) return work();
    const { requestsPerSecond: rate, concurrentRequests } = this.limits;
    const now = performance.now();
    const load = this.#tenants.get(tenant) ?? { tokens: rate, at: now, running: 0 };
    this.#tenants.set(tenant, load);
    load.tokens = Math.min(rate, load.tokens + ((now - load.at) * rate) / 1000);
    load.at = now;
    if (load.tokens < 1) fail('OVERLOADED', `tenant ${quote(tenant)} is over ${rate} requests a second`);
    if (load.running >= concurrentRequests) {
      fail('OVERLOADED', `tenant ${quote(tenant)} has ${concurrentRequests} requests waiting`);
    }
    load.tokens--;
    load.running++;
    try {
      return await work();
    } finally {
      load.running--;
    }
  }

  /** Drops the tenants that are idle, whose buckets are full again. */
  forgetIdle(): void {
    const before = performance.now() - 1000;
    for (const [tenant, load] of this.#tenants) if (!load.running && load.at < before) this.#tenants.delete(tenant);
  }
}
