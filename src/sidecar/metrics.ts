import { Counter, Histogram, type Registry } from 'prom-client';
import type { Size } from '../context/context.js';
import type { Disposition } from '../gen/phaselock/v1/sidecar.js';
import { Updates } from '../telemetry/updates.js';

export class SidecarMetrics {
  readonly #dispositions: Counter<'state'>;
  readonly #fill: Histogram<'limit'>;
  readonly #drained: Counter;
  readonly #updates = new Updates();

  constructor(registry: Registry) {
    const registers = [registry];
    const { collect } = this.#updates;
    this.#dispositions = new Counter({
      name: 'phaselock_dispositions_total',
      help: 'Items accounted for by exports, by disposition.',
      labelNames: ['state'],
      registers,
      collect,
    });
    this.#fill = new Histogram({
      name: 'phaselock_context_fill_ratio',
      help: "A context's size after each write, as a share of each limit.",
      labelNames: ['limit'],
      buckets: [0.25, 0.5, 0.75, 0.9, 1],
      registers,
      collect,
    });
    this.#drained = new Counter({
      name: 'phaselock_outbox_drained_total',
      help: 'Writes that were found without a receipt and delivered to the broker.',
      registers,
    });
  }

  exported(dispositions: readonly Disposition[]): void {
    for (const {
      state,
      itemIds: { length },
    } of dispositions)
      this.#updates.add(() => this.#dispositions.inc({ state }, length));
  }

  written(size: Size, room: Size): void {
    this.#updates.add(() => {
      for (const limit of ['messages', 'tokens', 'items', 'bytes'] as const)
        this.#fill.observe({ limit }, size[limit] / room[limit]);
    });
  }

  drained(): void {
    this.#drained.inc();
  }
}
