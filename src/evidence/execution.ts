// The gateway's receipt, and the digests that tie a call's arguments and result to evidence.
import { canonicalJson, digestOf, keyedDigest } from '../core/digest.js';
import { signJws, verifyJws, type JwsKind } from '../core/jws.js';
import type { KeyRing } from '../core/keys.js';
import type { Reason } from '../core/reasons.js';
import type { ToolReply } from '../gen/phaselock/v1/common.js';
import type { Outcome } from './events.js';

export const EXECUTION: JwsKind = {
  type: 'phaselock-execution+jws',
  purpose: 'gateway-signing',
  invalid: 'RECEIPT_INVALID',
};

export interface ExecutionStatement {
  readonly schema: 'phaselock.execution.v1';
  readonly reservation: string;
  readonly operationDigest: string;
  readonly outcome: Outcome;
  /** Why the outcome is UNKNOWN or NOT_EXECUTED, with a sentence that holds no content, URL or secret. */
  readonly cause?: Reason;
  readonly detail?: string;
  /** Set if the outcome is SUCCEEDED or FAILED. */
  readonly resultDigest?: string;
  /** The version that was used of each secret from the manager. */
  readonly secretVersions: Readonly<Record<string, string>>;
  readonly time: number;
}

declare const verified: unique symbol;
export type VerifiedExecution = ExecutionStatement & { readonly [verified]: true };

export const signExecution = (statement: ExecutionStatement, keys: KeyRing): string =>
  signJws(EXECUTION, canonicalJson(statement), keys);

/** Checks the gateway's signature. Whether it answers a given reservation is left to the caller. */
export const verifyExecution = (jws: string, keys: KeyRing): VerifiedExecution =>
  JSON.parse(verifyJws(EXECUTION, jws, keys).payload) as VerifiedExecution;

export const operationDigest = (callKey: Buffer, operation: string, argumentsJson: string): string =>
  digestOf({ schema: 'phaselock.operation.v1', operation, arguments: keyedDigest(callKey, argumentsJson) });

export const resultDigest = (callKey: Buffer, { status, headers, body }: ToolReply): string =>
  digestOf({
    schema: 'phaselock.result.v1',
    content: keyedDigest(callKey, `${canonicalJson({ status, headers })}${body}`),
  });
