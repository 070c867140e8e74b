import type { SpiffeId } from '../identity/spiffe-id.js';
import {
  labelOf,
  pathOf,
  type MethodDefinition,
  type RequestOf,
  type ResponseOf,
  type ServiceDefinition,
} from './protocol.js';

export interface Call<Caller> {
  readonly caller: Caller;
  /** The metadata `phaselock-ticket`, unverified, or ''. */
  readonly ticket: string;
  /** Unix milliseconds by this process's clock, an hour away at most. */
  readonly deadline: number;
  /** Aborts with a PhaselockError at the deadline, or when the caller cancels or is gone. Made when first read. */
  readonly signal: AbortSignal;
}

export type Handlers<Definition extends ServiceDefinition, Caller> = {
  readonly [Name in keyof Definition['methods']]: (
    request: RequestOf<Definition['methods'][Name]>,
    call: Call<Caller>,
  ) => Promise<ResponseOf<Definition['methods'][Name]>>;
};

export interface Method extends MethodDefinition {
  readonly path: string;
  readonly label: string;
  readonly authorize: (peer: SpiffeId) => unknown;
  readonly handle: (request: unknown, call: Call<unknown>) => Promise<unknown>;
}

export interface Service {
  readonly name: string;
  readonly authorize: (peer: SpiffeId) => unknown;
  readonly methods: readonly Method[];
}

/** `authorize` runs on every call, before the request is decoded, and throws IDENTITY_DENIED to refuse it. */
export function bind<Definition extends ServiceDefinition, Caller>(
  definition: Definition,
  authorize: (peer: SpiffeId) => Caller,
  handlers: Handlers<Definition, NoInfer<Caller>>,
): Service {
  const methods = Object.entries(definition.methods).map(([key, method]) => {
    const path = pathOf(definition, method);
    const handle = (handlers[key] as Method['handle']).bind(handlers);
    return { ...method, path, label: labelOf(path), authorize, handle };
  });
  return { name: definition.fullName, authorize, methods };
}
