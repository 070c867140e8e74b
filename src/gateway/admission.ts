import { fail } from '../core/errors.js';

/** Calls in flight at one replica. Each share is a fraction of the next, so one slow tool or tenant leaves room. */
export const CONCURRENCY = { tenantAndTool: 128, tool: 512, tenant: 512, gateway: 2048 } as const;

/** Counts calls in flight. There is no queue: a refused call costs no use of its grant, and can be made again. */
export class Admission {
  readonly #running = new Map<string, number>();

  /** Returns the function that gives the place back. */
  enter(tenant: string, tool: string): () => void {
    const shares = [
      [`both ${tool} ${tenant}`, CONCURRENCY.tenantAndTool, 'of this tenant to this tool'],
      [`tool ${tool}`, CONCURRENCY.tool, 'to this tool'],
      [`tenant ${tenant}`, CONCURRENCY.tenant, 'of this tenant'],
      ['all', CONCURRENCY.gateway, 'at this gateway'],
    ] as const;
    for (const [key, limit, whose] of shares) {
      if ((this.#running.get(key) ?? 0) >= limit) fail('OVERLOADED', `${limit} calls ${whose} are running already`);
    }
    const count = (change: number) => {
      for (const [key] of shares) {
        const running = (this.#running.get(key) ?? 0) + change;
        if (running > 0) this.#running.set(key, running);
        else this.#running.delete(key);
      }
    };
    count(1);
    return () => count(-1);
  }
}
