import type { Registry } from 'prom-client';
import { sampledGauge } from '../telemetry/gauge.js';
import { clockOffset, Probes } from '../telemetry/probes.js';
import type { BrokerClient } from './authority.js';
import type { Parts } from './parts.js';

export function watchSidecar(registry: Registry, { store, ledger, undelivered }: Parts, broker: BrokerClient): void {
  const probes = new Probes(registry);
  const authority = probes.add('broker', () => clockOffset(async () => (await broker.readClock({})).now));
  const storeClock = probes.add('store', () => clockOffset(() => store.now()));
  probes.skew('process', 'authority', authority);
  probes.skew('store', 'authority', authority, storeClock);

  const open = probes.add('ledger', () => ledger.countOpen());
  probes.gauge(
    'phaselock_ledger_open_attempts',
    'Attempts at a transition without a verdict.',
    open,
    ({ count }) => count,
  );
  const age = 'How long the oldest of them has been open.';
  probes.gauge('phaselock_ledger_oldest_attempt_age_seconds', age, open, ({ oldestMs }) => oldestMs / 1000);
  const backlog = 'Writes that are stored and that an outage has left without a receipt.';
  sampledGauge(registry, 'phaselock_outbox_backlog', backlog, () => undelivered.size);
}
