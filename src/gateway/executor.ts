// The steps of one call, from the broker's receipt to the gateway's own.
import { sameDigest } from '../core/digest.js';
import { fail, hasReason, quote, toPhaselockError } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import { sealer } from '../core/seal.js';
import { runInSlices } from '../core/steps.js';
import { operationDigest } from '../evidence/execution.js';
import { verifyReceipt } from '../evidence/receipt.js';
import type { ExecuteRequest, Execution, QueryReservationRequest } from '../gen/phaselock/v1/gateway.js';
import { checkArguments, type VerifiedArguments } from '../policy/arguments.js';
import type { PolicyTrust, VerifiedPolicy } from '../policy/bundle.js';
import { PolicyCache } from '../policy/cache.js';
import type { Operation, Tool } from '../policy/policy.js';
import { Admission } from './admission.js';
import { Credentials } from './credentials/inject.js';
import { OAuthTokens } from './credentials/oauth.js';
import { resolveSecrets } from './credentials/resolve.js';
import type { Egress } from './egress/egress.js';
import { notExecuted, stoppedBy, unknown, type Ending } from './ending.js';
import { callHttp } from './http.js';
import type { Claim, Journal, Reservation } from './journal.js';
import type { Monitor } from './monitor.js';
import { cleanReply } from './reply.js';
import type { SecretManager } from './secrets/manager.js';
import { StartGate } from './start-gate.js';

/** Time to clean and record a reply, after which another replica may call the outcome unknown. */
const RECORDING_MS = 5000;

interface Parts {
  readonly journal: Journal;
  readonly egress: Egress;
  readonly keys: KeyRing;
  readonly trust: PolicyTrust;
  readonly secrets: SecretManager;
  readonly monitor: Monitor;
}

/** A request that agrees with its reservation and its policy. */
interface CheckedCall {
  readonly reservation: Reservation;
  readonly policy: VerifiedPolicy;
  readonly operation: Operation;
  readonly tool: Tool;
  readonly draft: VerifiedArguments;
}

export class Executor {
  readonly #admission = new Admission();
  readonly #policies: PolicyCache;
  readonly #tokens: OAuthTokens;

  constructor(private readonly parts: Parts) {
    this.#policies = new PolicyCache(parts.trust);
    this.#tokens = new OAuthTokens(parts.egress);
  }

  async execute(request: ExecuteRequest): Promise<Execution> {
    const { journal, monitor } = this.parts;
    const reservation = this.#verify(request.reservationReceipt);
    let call: CheckedCall;
    try {
      call = await this.#check(reservation, request);
    } catch (error) {
      if (hasReason(error, 'POLICY_UNKNOWN')) throw error;
      monitor.stopped(error);
      return journal.bar(reservation, request.callKey, stoppedBy(error));
    }
    // The tool's timeout bounds getting ready, and then the call itself.
    const { timeout } = call.tool;
    const readyWithin = Math.min(reservation.notAfter - reservation.time, timeout);
    const claim = await journal.claim(reservation, request.callKey, readyWithin + timeout + RECORDING_MS);
    if ('receipt' in claim) return claim;
    return journal.finish(reservation, request.callKey, claim, await this.#run(call, claim, request.sealed));
  }

  async query({ reservationReceipt, callKey }: QueryReservationRequest): Promise<Execution> {
    const barred = notExecuted('GATEWAY_UNAVAILABLE', 'the reservation never reached the gateway');
    return this.parts.journal.bar(this.#verify(reservationReceipt), callKey, barred);
  }

  #verify(receipt: string): Reservation {
    return verifyReceipt(receipt, this.parts.trust.keys, 'call.reserved').event;
  }

  async #check(
    reservation: Reservation,
    { argumentsJson, callKey, policyBundle }: ExecuteRequest,
  ): Promise<CheckedCall> {
    const policy = await this.#policy(reservation, policyBundle);
    if (!sameDigest(operationDigest(callKey, reservation.operation, argumentsJson), reservation.operationDigest)) {
      fail('BINDING_MISMATCH', 'the arguments or the call key are not those that were reserved');
    }
    const operation = policy.operations[reservation.operation];
    const tool = policy.tools[reservation.audience];
    if (!tool || operation?.tool !== reservation.audience) {
      fail('OPERATION_NOT_ALLOWED', `${quote(reservation.audience)} has no operation ${quote(reservation.operation)}`);
    }
    return { reservation, policy, operation, tool, draft: checkArguments(policy, operation, argumentsJson) };
  }

  #policy({ policy: digest, tenant, time }: Reservation, bundle: string): Promise<VerifiedPolicy> {
    const fetch = async () => bundle || fail('POLICY_UNKNOWN', 'the gateway needs the policy bundle');
    const get = () => this.#policies.get({ digest, tenant, now: time }, fetch);
    // The cache shares a load in flight, which may be that of a request that brought no bundle.
    return bundle ? get().catch(get) : get();
  }

  /** Never throws: whatever happens is an ending, and the gate alone says whether the tool may have acted. */
  async #run(call: CheckedCall, claim: Claim, sealed: ExecuteRequest['sealed']): Promise<Ending> {
    const { reservation, tool } = call;
    const gate = new StartGate(claim.since + Math.min(reservation.notAfter - claim.time, tool.timeout));
    const secretVersions = {};
    let leave: (() => void) | undefined;
    try {
      leave = this.#admission.enter(reservation.tenant, reservation.audience);
      return { secretVersions, ...(await gate.watch(this.#callTool(call, sealed, gate, secretVersions))) };
    } catch (error) {
      const sent = gate.shut();
      this.parts.monitor.stopped(error);
      if (!sent) return stoppedBy(error);
      return { ...unknown(`the call was sent, but ${toPhaselockError(error).message}`), secretVersions };
    } finally {
      leave?.();
    }
  }

  async #callTool(call: CheckedCall, sealed: ExecuteRequest['sealed'], gate: StartGate, used: object): Promise<Ending> {
    const { egress, keys, monitor } = this.parts;
    const { reservation, operation, tool, draft } = call;
    gate.awaits('SECRET_UNAVAILABLE', 'a secret');
    const { values, versions } = await resolveSecrets(this.parts, call, sealed);
    Object.assign(used, versions);
    const credentials = new Credentials(tool, operation, values);
    await credentials.logIn(this.#tokens, reservation.tenant);

    gate.awaits('TOOL_UNAVAILABLE', 'a connection to the tool');
    const { request } = operation;
    const toolCall = { reservation: reservation.reservation, draft, credentials, egress, gate };
    const started = performance.now();
    const answer = await (request.protocol === 'http'
      ? callHttp(request, toolCall)
      : (await import('./mcp/call.js')).callMcp(request.name, toolCall));
    const seconds = (performance.now() - started) / 1000;

    const seal = sealer(keys, reservation.session);
    const { scrubs, ...cleaned } = await runInSlices(cleanReply(answer, operation.result, credentials.hidden, seal));
    monitor.answered(reservation.audience, seconds, scrubs);
    return { outcome: answer.succeeded ? 'SUCCEEDED' : 'FAILED', ...cleaned };
  }
}
