import { UsageError } from '../core/errors.js';
import { openChannel } from './channel.js';
import type { ConnectionOptions } from './settings.js';
import { sidecarCalls, type Deadlines } from './sidecar.js';
import { Task } from './task.js';
import type { LocalTool } from './tools.js';

export interface ConnectOptions extends ConnectionOptions, Partial<Deadlines> {
  /** The local tools of every task, by name. */
  readonly tools?: Readonly<Record<string, LocalTool>>;
}

/** One connection to the sidecar, for any number of tasks. */
export interface Phaselock {
  /** The task that a ticket names; by default, PHASELOCK_TICKET. Keep the object: it holds the last export. */
  task(ticket?: string, options?: Pick<ConnectOptions, 'tools'>): Task;
  /** Ends the connection, and no task. */
  close(): Promise<void>;
}

/** Resolves once the sidecar has accepted this agent. */
export async function connect(options: ConnectOptions = {}): Promise<Phaselock> {
  const { timeoutMs = 30_000, longTimeoutMs = 600_000, retryMs = 15_000 } = options;
  const { connection, settings, close } = await openChannel('sidecar', options);
  return {
    task(ticket = settings.ticket, { tools } = {}) {
      if (!ticket) throw new UsageError("give the task's ticket, or set PHASELOCK_TICKET");
      const raw = sidecarCalls(connection, { ticket: ticket.trim(), timeoutMs });
      const localTools = new Map(Object.entries({ ...options.tools, ...tools }));
      return new Task(raw, { timeoutMs, longTimeoutMs, retryMs }, localTools);
    },
    close,
  };
}
