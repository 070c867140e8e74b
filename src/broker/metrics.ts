import { Counter, Gauge, type Registry } from 'prom-client';
import type { Event } from '../evidence/events.js';
import type { VerifiedPolicy } from '../policy/bundle.js';

/** Counters follow the evidence, so they move only for what was committed. */
export class BrokerMetrics {
  readonly #events: Counter<'type'>;
  readonly #policyExpiry: Gauge;

  constructor(registry: Registry) {
    const registers = [registry];
    this.#events = new Counter({
      name: 'phaselock_events_total',
      help: 'Evidence events, by type.',
      labelNames: ['type'],
      registers,
    });
    this.#policyExpiry = new Gauge({
      name: 'phaselock_policy_expiry_timestamp_seconds',
      help: 'When the bundle that was loaded last expires.',
      registers,
    });
  }

  count(event: Event): void {
    this.#events.inc({ type: event.type });
  }

  published(policy: VerifiedPolicy): void {
    this.#policyExpiry.set(policy.expiresAt / 1000);
  }
}
