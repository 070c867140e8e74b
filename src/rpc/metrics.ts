import { Counter, Histogram, type Registry } from 'prom-client';
import { REASONS } from '../core/reasons.js';
import type { Identity } from '../identity/identity.js';
import { sampledGauge } from '../telemetry/gauge.js';
import { Updates } from '../telemetry/updates.js';
import type { Budget } from './budget.js';

/** What a server holds at this moment. */
export interface Load {
  readonly connections: Budget;
  readonly calls: Budget;
  readonly bytes: Budget;
}

export interface RpcMetrics {
  /** `verdict` is a control status; `reason` is empty on PASS. */
  countCall(method: string, verdict: string, reason: string, elapsedMs: number): void;
  countRefusedHandshake(): void;
}

/** A registry can hold the metrics of one server. */
export function createRpcMetrics(registry: Registry, identity: Identity, load: Load): RpcMetrics {
  const registers = [registry];
  const updates = new Updates();
  const { collect } = updates;
  const labelNames = ['method', 'verdict', 'reason'] as const;
  const calls = new Counter({
    name: 'phaselock_rpc_calls_total',
    help: 'Calls that ended.',
    labelNames,
    registers,
    collect,
  });
  const duration = new Histogram({
    name: 'phaselock_rpc_duration_seconds',
    help: 'Time from a whole request to its response.',
    buckets: [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30],
    labelNames,
    registers,
    collect,
  });
  // A series that first appears at 1 has no increase, so alerts need these from the start.
  const refusals = new Counter({
    name: 'phaselock_rpc_refusals_total',
    help: 'Calls that did not pass, of all methods.',
    labelNames: ['verdict', 'reason'],
    registers,
  });
  for (const [reason, { control }] of Object.entries(REASONS)) refusals.inc({ verdict: control, reason }, 0);
  const handshakes = new Counter({
    name: 'phaselock_tls_handshakes_refused_total',
    help: 'Connections that did not pass TLS, the SVID rules or the limit on connections.',
    registers,
  });
  const gauge = (name: string, help: string, read: () => number) => sampledGauge(registry, name, help, read);
  gauge(
    'phaselock_certificate_expiry_timestamp_seconds',
    'When its own SVID expires.',
    () => identity.expiresAt / 1000,
  );
  gauge('phaselock_rpc_connections', 'Open inbound connections.', () => load.connections.total);
  gauge('phaselock_rpc_calls_in_flight', 'Calls being served.', () => load.calls.total);
  gauge('phaselock_rpc_in_flight_bytes', 'Requests and responses held in memory.', () => load.bytes.total);
  return {
    countCall(method, verdict, reason, elapsedMs) {
      if (reason) refusals.inc({ verdict, reason });
      updates.add(() => {
        const labels = { method, verdict, reason };
        calls.inc(labels);
        duration.observe(labels, elapsedMs / 1000);
      });
    },
    countRefusedHandshake: () => handshakes.inc(),
  };
}
