import { Counter, Histogram, type Registry } from 'prom-client';
import type { Size } from '../context/context.js';
import type { Disposition } from '../gen/phaselock/v1/sidecar.js';

export class SidecarMetrics {
  readonly #dispositions: Counter<'state'>;
  readonly #fill: Histogram<'limit'>;
  readonly #drained: Counter;

  constructor(registry: Registry) {
    const registers = [registry];
    this.#dispositions = new Counter({
      name: 'phaselock_dispositions_total',
      help: 'Items accounted for by exports, by disposition.',
      labelNames: ['state'],
      registers,
    });
    this.#fill = new Histogram({
      name: 'phaselock_context_fill_ratio',
      help: "A context's size after each write, as a share of each limit.",
      labelNames: ['limit'],
      buckets: [0.25, 0.5, 0.75, 0.9, 1],
      registers,
    });
    this.#drained = new Counter({
      name: 'phaselock_outbox_drained_total',
      help: 'Writes that were found without a receipt and delivered to the broker.',
      registers,
    });
  }

  exported(dispositions: readonly Disposition[]): void {
    for (const { state, itemIds } of dispositions) this.#dispositions.inc({ state }, itemIds.length);
  }

  written(size: Size, room: Size): void {
    for (const limit of ['messages', 'tokens', 'items', 'bytes'] as const)
      this.#fill.observe({ limit }, size[limit] / room[limit]);
  }

  drained(): void {
    this.#drained.inc();
  }
}
