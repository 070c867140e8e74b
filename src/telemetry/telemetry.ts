import { Gauge, Registry } from 'prom-client';
import { z } from 'zod';
import { createLogger, type Logger } from './logger.js';
import { watchProcess } from './process-metrics.js';
import type { Tracer } from './tracer.js';

export const telemetryConfig = z.strictObject({
  logLevel: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
  /** An OTLP/HTTP collector, such as `http://collector:4318`. Without one nothing is traced. */
  otlpEndpoint: z.url({ protocol: /^https?$/ }).optional(),
});
export type TelemetryConfig = z.infer<typeof telemetryConfig>;

export interface Telemetry {
  readonly log: Logger;
  readonly registry: Registry;
  readonly tracer?: Tracer;
}

export async function createTelemetry(
  service: string,
  { logLevel, otlpEndpoint }: TelemetryConfig,
): Promise<Telemetry & { close(): Promise<void> }> {
  const log = createLogger(service, logLevel);
  const registry = new Registry();
  const info = { name: 'phaselock_daemon_info', help: 'Always 1. Its label says which daemon this is.' };
  new Gauge({ ...info, labelNames: ['role'], registers: [registry] }).set({ role: service }, 1);
  const stopWatching = watchProcess(registry);
  const tracer = otlpEndpoint ? (await import('./tracer.js')).createTracer(service, otlpEndpoint) : undefined;
  return {
    log,
    registry,
    tracer,
    async close() {
      stopWatching();
      await tracer?.close().catch((err: unknown) => log.warn({ err }, 'the last spans were not exported'));
    },
  };
}
