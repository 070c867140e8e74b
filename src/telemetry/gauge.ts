import { Gauge, type Registry } from 'prom-client';

/** Registers a gauge that is read at each scrape. */
export const sampledGauge = (registry: Registry, name: string, help: string, read: () => number): Gauge =>
  new Gauge({
    name,
    help,
    registers: [registry],
    collect() {
      this.set(read());
    },
  });
