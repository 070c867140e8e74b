import { Counter, Histogram, type Registry } from 'prom-client';
import { sampledGauge } from './gauge.js';

const LAG_SAMPLE_MS = 100;

/** Registers memory, CPU and event-loop metrics. Returns the function that stops the sampling. */
export function watchProcess(registry: Registry): () => void {
  const registers = [registry];
  const gauge = (name: string, help: string, read: () => number) => sampledGauge(registry, name, help, read);
  gauge('phaselock_process_resident_memory_bytes', 'Resident memory.', () => process.memoryUsage.rss());
  gauge('phaselock_process_heap_used_bytes', 'JavaScript heap in use.', () => process.memoryUsage().heapUsed);
  gauge('phaselock_process_start_time_seconds', 'When the process started.', () => performance.timeOrigin / 1000);
  new Counter({
    name: 'phaselock_process_cpu_seconds_total',
    help: 'User and system CPU time.',
    registers,
    collect() {
      const { user, system } = process.cpuUsage();
      this.reset();
      this.inc((user + system) / 1e6);
    },
  });

  // A histogram, unlike a gauge that resets when read, gives every scraper the same answer.
  const lag = new Histogram({
    name: 'phaselock_event_loop_lag_seconds',
    help: 'How late a timer fires, sampled ten times a second.',
    buckets: [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
    registers,
  });
  let last = performance.now();
  const timer = setInterval(() => {
    const now = performance.now();
    lag.observe(Math.max(0, now - last - LAG_SAMPLE_MS) / 1000);
    last = now;
  }, LAG_SAMPLE_MS).unref();
  return () => clearInterval(timer);
}
