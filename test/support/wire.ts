// The gRPC APIs as they are on the wire, except that fields which a test leaves out get their defaults.
import {
  ContextServiceDefinition,
  LaneExportServiceDefinition,
  PhaseTransitionServiceDefinition,
  SecretBrokerServiceDefinition,
} from '../../src/gen/phaselock/v1/sidecar.js';

export type Calls = Record<string, (request?: object, options?: object) => Promise<any>>;

export const withDefaults = (definition: any, client: any, always: object = {}): Calls =>
  Object.fromEntries(
    Object.entries<any>(definition.methods).map(([name, { requestType }]) => [
      name,
      (request = {}, options = {}) => client[name](requestType.create(request), { ...always, ...options }),
    ]),
  );

export const SIDECAR_SERVICES = [
  ContextServiceDefinition,
  LaneExportServiceDefinition,
  PhaseTransitionServiceDefinition,
  SecretBrokerServiceDefinition,
];

/** All of the sidecar's methods, called with one ticket. */
export const agentCalls = (clientOf: (definition: any) => object, ticket: string): Calls =>
  Object.assign(
    {},
    ...SIDECAR_SERVICES.map((definition) => withDefaults(definition, clientOf(definition), { ticket })),
  );
