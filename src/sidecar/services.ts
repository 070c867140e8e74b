import { toPhaselockError } from '../core/errors.js';
import { pageSize } from '../core/request-fields.js';
import {
  ContextServiceDefinition,
  LaneExportServiceDefinition,
  PhaseTransitionServiceDefinition,
  SecretBrokerServiceDefinition,
  type TransitionResult,
} from '../gen/phaselock/v1/sidecar.js';
import type { SpiffeId } from '../identity/spiffe-id.js';
import { bind, type Call, type Service } from '../rpc/service.js';
import { append } from './appending.js';
import { cameFromBroker } from './authority.js';
import { close } from './closing.js';
import { describe } from './describing.js';
import { exportContext } from './exporting.js';
import { mint, put } from './handles.js';
import { invoke } from './invoking.js';
import type { Work } from './parts.js';
import { failedResult } from './transitions/attempts.js';
import { apply, requestEdge, reset } from './transitions/requests.js';

type Run<Request, Response> = (work: Work, request: Request) => Promise<Response>;

/** Has the broker record the refusals that the sidecar makes itself. If it cannot, the refusal stands all the same. */
const reporting =
  <Request, Response>(call: string, run: Run<Request, Response>): Run<Request, Response> =>
  async (work, request) => {
    try {
      return await run(work, request);
    } catch (thrown) {
      const error = toPhaselockError(thrown);
      if ((error.isRefusal || error.reason === 'CONTEXT_CORRUPT') && !cameFromBroker(error)) {
        await work.authority
          .ask('reportRefusal', { call, reason: error.reason })
          .catch((err: unknown) => work.log.warn({ err }, 'a refusal could not be recorded'));
      }
      throw error;
    }
  };

export function sidecarServices(
  authorize: (peer: SpiffeId) => SpiffeId,
  workFor: (call: Call<SpiffeId>) => Work,
): Service[] {
  const handler = <Request, Response>(name: string, run: Run<Request, Response>) => {
    const reported = reporting(name, run);
    return async (request: Request, call: Call<SpiffeId>) => reported(workFor(call), request);
  };

  /** Once the ticket is good, every way that a transition can end is a verdict. */
  const transition = <Request>(name: string, run: Run<Request, TransitionResult>) => {
    const reported = reporting(name, run);
    return async (request: Request, call: Call<SpiffeId>) => {
      const work = workFor(call);
      const result = await reported(work, request).catch((thrown: unknown) => {
        const error = toPhaselockError(thrown);
        if (error.reason === 'INTERNAL') work.log.error({ err: error }, 'a transition failed');
        return failedResult(error);
      });
      return { result };
    };
  };

  return [
    bind(ContextServiceDefinition, authorize, {
      append: handler('Append', append),
      describe: handler('Describe', describe),
      close: handler('Close', close),
    }),
    bind(LaneExportServiceDefinition, authorize, { export: handler('Export', exportContext) }),
    bind(SecretBrokerServiceDefinition, authorize, {
      mint: handler('Mint', mint),
      invoke: handler('Invoke', invoke),
      put: handler('Put', put),
    }),
    bind(PhaseTransitionServiceDefinition, authorize, {
      apply: transition('Apply', apply),
      requestEdge: transition('RequestEdge', requestEdge),
      reset: transition('Reset', reset),
      listTransitions: handler('ListTransitions', async ({ authority, ledger }, { limit }) => {
        // Only the broker's clock can say that the ticket has not expired.
        await authority.check();
        return { attempts: await ledger.list(authority.session, pageSize(limit)) };
      }),
    }),
  ];
}
