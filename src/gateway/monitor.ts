import { Counter, Histogram } from 'prom-client';
import { toPhaselockError } from '../core/errors.js';
import { readClock } from '../database/clock.js';
import type { Reader } from '../database/database.js';
import { clockOffset, Probes } from '../telemetry/probes.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Updates } from '../telemetry/updates.js';
import type { Ending } from './ending.js';
import type { Reservation } from './journal.js';
import type { SecretManager } from './secrets/manager.js';

/** The gateway's metrics and logs. Labels come from closed lists or from signed policy. */
export class Monitor {
  readonly #executions: Counter<'outcome' | 'cause'>;
  readonly #latency: Histogram<'tool'>;
  readonly #scrubs: Counter<'tool'>;
  readonly #updates = new Updates();

  constructor(private readonly telemetry: Telemetry) {
    const registers = [telemetry.registry];
    const { collect } = this.#updates;
    this.#executions = new Counter({
      name: 'phaselock_gateway_executions_total',
      help: 'Outcomes that this gateway decided. A repeated request does not count.',
      labelNames: ['outcome', 'cause'],
      registers,
      collect,
    });
    this.#latency = new Histogram({
      name: 'phaselock_gateway_tool_seconds',
      help: 'Time from connecting to a tool until the end of its answer.',
      labelNames: ['tool'],
      buckets: [0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120],
      registers,
      collect,
    });
    this.#scrubs = new Counter({
      name: 'phaselock_gateway_scrubs_total',
      help: 'Reply bodies and headers in which a secret was found.',
      labelNames: ['tool'],
      registers,
    });
  }

  watch(journal: Reader, secrets: SecretManager): void {
    const probes = new Probes(this.telemetry.registry);
    probes.add('secrets', () => secrets.check().then(() => true));
    probes.skew(
      'process',
      'journal',
      probes.add('database', () => clockOffset(() => readClock(journal))),
    );
  }

  ended({ reservation, tenant, task, operation }: Reservation, ending: Ending): void {
    const { outcome } = ending;
    if (!('cause' in ending)) return this.#updates.add(() => this.#executions.inc({ outcome, cause: 'none' }));
    const { cause, detail } = ending;
    this.#executions.inc({ outcome, cause });
    const level = cause === 'OVERLOADED' ? 'debug' : 'warn';
    this.telemetry.log[level]({ reservation, tenant, task, operation, outcome, cause }, detail);
  }

  answered(tool: string, seconds: number, scrubs: number): void {
    this.#updates.add(() => this.#latency.observe({ tool }, seconds));
    if (scrubs > 0) this.#scrubs.inc({ tool }, scrubs);
  }

  /** Logs where an unexpected exception arose. Its message is left out, since secrets were in reach of it. */
  stopped(error: unknown): void {
    if (toPhaselockError(error).reason !== 'INTERNAL' || !(error instanceof Error)) return;
    const frames = error.stack?.slice(String(error).length).trim();
    this.telemetry.log.error({ name: error.name, frames }, 'a call was stopped by an internal error');
  }
}
