// A bundle is a compiled policy in a JWS. Every daemon loads this file, so it imports nothing of the compiler.
import { canonicalJson, digestOf } from '../core/digest.js';
import { fail, PhaselockError, quote } from '../core/errors.js';
import { signJws, verifyJws, type JwsKind } from '../core/jws.js';
import type { KeyRing } from '../core/keys.js';
import { LANES } from '../core/source-kinds.js';
import { withNamedRecords } from './named.js';
import type { Policy } from './policy.js';

const BUNDLE: JwsKind = { type: 'phaselock-policy+jws', purpose: 'policy', invalid: 'POLICY_INVALID' };

/** Times are milliseconds since 1970. */
interface Claims {
  readonly issuer: string;
  readonly audience: string;
  readonly issuedAt: number;
  readonly expiresAt: number;
  readonly policy: Policy;
}

export interface PolicyTrust {
  readonly issuer: string;
  readonly audience: string;
  readonly keys: KeyRing;
}

interface Provenance {
  readonly digest: string;
  readonly issuedAt: number;
  readonly expiresAt: number;
  readonly keyId: string;
  /** The JWS that it came from. */
  readonly bundle: string;
}

declare const verified: unique symbol;
export type VerifiedPolicy = Policy & Provenance & { readonly [verified]: true };

function rulesOf(policy: Policy & Partial<Provenance>): Policy {
  const { digest: _digest, issuedAt: _from, expiresAt: _until, keyId: _keyId, bundle: _bundle, ...rules } = policy;
  return rules;
}

/** Covers the policy alone, so signing it again with another key or expiry keeps the digest. */
export const policyDigest = (policy: Policy): string => digestOf(rulesOf(policy));

export function signBundle(
  policy: Policy,
  {
    issuer,
    audience,
    lifetimeMs,
    now = Date.now(),
  }: { issuer: string; audience: string; lifetimeMs: number; now?: number },
  keys: KeyRing,
): string {
  const claims: Claims = { issuer, audience, issuedAt: now, expiresAt: now + lifetimeMs, policy: rulesOf(policy) };
  return signJws(BUNDLE, canonicalJson(claims), keys);
}

const refuse: (cause: string) => never = (cause) => fail('POLICY_INVALID', `the policy bundle ${cause}`);

/** Checks everything but the tenant, which `assertUsable` does, and the order of versions, which the broker does. */
export function verifyBundle(jws: string, trust: PolicyTrust, now: number): VerifiedPolicy {
  const bundle = jws.trim();
  const { payload, keyId } = verifyJws(BUNDLE, bundle, trust.keys);
  try {
    const { policy, issuedAt, expiresAt, ...claims } = JSON.parse(payload) as Claims;
    for (const claim of ['issuer', 'audience'] as const) {
      if (claims[claim] !== trust[claim])
        refuse(`has the ${claim} ${quote(claims[claim])}, not ${quote(trust[claim])}`);
    }
    if (policy.schema !== 'phaselock.policy.v1') refuse('has a schema other than phaselock.policy.v1');
    if (!Number.isFinite(issuedAt) || !Number.isFinite(expiresAt)) refuse('has no times of issue and expiry');
    if (!Array.isArray(policy.tenants)) refuse('has no list of tenants');
    assertPositiveLimits(policy);
    assertUnexpired(expiresAt, now);
    const provenance: Provenance = { digest: policyDigest(policy), issuedAt, expiresAt, keyId, bundle };
    return { ...withNamedRecords(policy), ...provenance } as VerifiedPolicy;
  } catch (error) {
    if (error instanceof PhaselockError) throw error;
    return fail('POLICY_INVALID', 'the policy bundle does not hold a compiled policy', error);
  }
}

/** The check before each operation: whatever can have changed since the bundle was verified. */
export function assertUsable(
  policy: VerifiedPolicy,
  { tenant, now, keys }: { tenant: string; now: number; keys: KeyRing },
): void {
  if (!policy.tenants.includes(tenant)) refuse(`does not apply to the tenant ${quote(tenant)}`);
  if (!keys.find('policy', policy.keyId)) refuse(`was signed by ${policy.keyId}, which is no longer trusted`);
  assertUnexpired(policy.expiresAt, now);
}

function assertUnexpired(expiresAt: number, now: number): void {
  if (now < expiresAt) return;
  fail('POLICY_EXPIRED', `the policy bundle expired at ${new Date(expiresAt).toISOString()}: sign it again`);
}

/** A limit that is absent would compare as never reached, so each is asked for by name. */
function assertPositiveLimits(policy: Policy): void {
  const check = <T>(holder: T, ...keys: (keyof T & string)[]) => {
    const bad = keys.find((key) => !Number.isSafeInteger(holder[key]) || Number(holder[key]) < 1);
    if (bad) refuse(`has a ${bad} that is not a positive whole number`);
  };
  const { context, limits } = policy;
  check(policy, 'version', 'minimumVersion');
  check(context, 'lifetime', 'maxMessages', 'maxTokens', 'maxItems', 'maxBytes', 'maxItemBytes', 'evictToPercent');
  if (context.attachments) check(context.attachments, 'tokensEach');
  check(limits, 'taskLifetime', 'ticketLifetime', 'tokenLifetime', 'leaseLifetime', 'callDrain');
  check(limits, 'maxGrants', 'maxHandles', 'handleAllocationAttempts', 'maxArgumentBytes');
  check(policy.laneLifetimes, ...LANES);
  for (const tool of Object.values(policy.tools)) check(tool, 'timeout', 'maxReplyBytes');
  for (const grant of Object.values(policy.grants)) check(grant, 'uses', 'usesPerTask', 'lifetime');
  for (const phase of Object.values(policy.phases)) check(phase, 'handleLifetime');
}
