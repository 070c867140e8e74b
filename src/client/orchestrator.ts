import { OrchestratorServiceDefinition } from '../gen/phaselock/v1/orchestrator.js';
import { callsOf, openChannel, type Calls } from './channel.js';
import type { ConnectionOptions } from './settings.js';

export interface OrchestratorOptions extends ConnectionOptions {
  /** For requests that name none. The default is PHASELOCK_TENANT. */
  readonly tenant?: string;
  /** The deadline of each call. The default is 30 s. */
  readonly timeoutMs?: number;
}

/** Every method of OrchestratorService. One is sent again only if it never left or the proto marks it as safe. */
export type Orchestrator = Calls<OrchestratorServiceDefinition> & {
  readonly tenant: string | undefined;
  /** Ends the connection, and no task. */
  close(): Promise<void>;
};

export async function connectOrchestrator(options: OrchestratorOptions = {}): Promise<Orchestrator> {
  const { connection, settings, close } = await openChannel('broker', options);
  const { tenant = settings.tenant, timeoutMs } = options;
  return { ...callsOf(connection, OrchestratorServiceDefinition, { timeoutMs }, { tenant }), tenant, close };
}
