// The sidecar's API for one ticket, and the rule for sending a request to it again.
import { setTimeout as sleep } from 'node:timers/promises';
import { fail, PhaselockError } from '../core/errors.js';
import {
  ContextServiceDefinition,
  LaneExportServiceDefinition,
  PhaseTransitionServiceDefinition,
  SecretBrokerServiceDefinition,
} from '../gen/phaselock/v1/sidecar.js';
import type { CallOptions, Connection } from '../rpc/client.js';
import { callsOf, type Calls } from './channel.js';

export type SidecarCalls = Calls<ContextServiceDefinition> &
  Calls<LaneExportServiceDefinition> &
  Calls<PhaseTransitionServiceDefinition> &
  Calls<SecretBrokerServiceDefinition>;

export interface Deadlines {
  /** For one append, export or other short request. */
  readonly timeoutMs: number;
  /** For one tool call or transition. The policy's own limits usually end it sooner. */
  readonly longTimeoutMs: number;
  /** How long after its first failure a request that is safe to repeat is still sent again. */
  readonly retryMs: number;
}

export interface Cancellable {
  readonly signal?: AbortSignal;
}

const FIRST_PAUSE_MS = 25;
const LONGEST_PAUSE_MS = 1000;

export const sidecarCalls = (connection: Connection, always: CallOptions): SidecarCalls => ({
  ...callsOf(connection, ContextServiceDefinition, always),
  ...callsOf(connection, LaneExportServiceDefinition, always),
  ...callsOf(connection, PhaseTransitionServiceDefinition, always),
  ...callsOf(connection, SecretBrokerServiceDefinition, always),
});

/**
 * Repeats a request that fails for a retryable reason, for as long after the first failure as `patience` allows for
 * that error. The caller makes it safe to repeat: every attempt has the same request id or call id.
 */
export async function retrying<T>(
  attempt: () => Promise<T>,
  patience: (error: PhaselockError) => number,
  signal: AbortSignal | undefined,
): Promise<T> {
  let since: number | undefined;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof PhaselockError && error.retryable)) throw error;
      const allowed = patience(error);
      // Time spent waiting without limit is not held against an outage that follows.
      since = allowed === Infinity ? undefined : (since ?? performance.now());
      if (since !== undefined && performance.now() - since >= allowed) throw error;
    }
    // Jitter keeps the agents of a recovering broker out of step.
    await sleep(pause * (0.5 + Math.random() / 2), undefined, { signal }).catch(() =>
      fail('CANCELLED', 'the call was cancelled'),
    );
  }
}
