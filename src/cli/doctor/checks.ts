// Checks that several roles share.
import { hasReason, messageOf } from '../../core/errors.js';
import type { Reason } from '../../core/reasons.js';
import type { Schema } from '../../database/database.js';
import { inspectDatabase, type InspectedDatabase } from '../../database/inspect.js';
import type { DatabaseConfig } from '../../database/open.js';
import { openIdentity, type Identity, type IdentityConfig } from '../../identity/identity.js';
import { verifyBundle, type PolicyTrust, type VerifiedPolicy } from '../../policy/bundle.js';
import { connect, type Connection } from '../../rpc/client.js';
import { formatTime } from '../terminal.js';
import type { Examination } from './examination.js';

// The same limits as the alerts have.
const SVID_WARNING_MS = 10 * 60_000;
const POLICY_WARNING_MS = 7 * 86_400_000;
const MAX_SKEW_MS = 1000;

export const PATIENCE = { timeoutMs: 6000 };

export function checkIdentity(exam: Examination, config: IdentityConfig): Promise<Identity | undefined> {
  const mend = config.cert
    ? "Give it a current SVID, that SVID's key and its CA's certificate. If the dates look right, check this machine's clock."
    : 'Mount the Workload API socket, name it in SPIFFE_ENDPOINT_SOCKET and register this workload, or give PEM files.';
  return exam.check('identity', mend, async () => {
    const identity = exam.own(await openIdentity(config));
    return {
      value: identity,
      detail: `${identity.id}, until ${formatTime(identity.expiresAt)}`,
      warning:
        identity.expiresAt - Date.now() < SVID_WARNING_MS &&
        'It expires within ten minutes: see that its issuer renews it.',
    };
  });
}

export interface Peer {
  readonly role: 'sidecar' | 'broker' | 'gateway';
  readonly targets: readonly string[];
  readonly id: string;
  /** The peer's setting that must name the caller. */
  readonly list: string;
}

/** Makes one harmless call to each target, and returns what the first that works gave. */
export async function checkPeer<Value>(
  exam: Examination,
  identity: Identity,
  { role, targets, id, list }: Peer,
  call: (connection: Connection) => Promise<Value>,
): Promise<Value | undefined> {
  const unavailable = `${role.toUpperCase()}_UNAVAILABLE` as Reason;
  function mend(error: unknown): string {
    if (hasReason(error, 'IDENTITY_DENIED'))
      return `Make the ${role}'s \`${list}\` admit ${identity.id}, in this role alone.`;
    if (!hasReason(error, unavailable, 'DEADLINE_EXCEEDED'))
      return `Run \`phaselock doctor ${role}\` where the ${role} runs.`;
    if (messageOf(error).includes(`, not ${id}`))
      return `Correct the address, or the SPIFFE ID that is expected of the ${role}.`;
    return `See that the ${role} is running there, that the network lets this call through, and that each side's bundle has the other's CA.`;
  }
  let first: Value | undefined;
  for (const target of targets) {
    const value = await exam.check(role, mend, async () => ({
      value: await call(exam.own(connect({ targets: [target], identity, expect: [id], unavailable }))),
      detail: `${target} answers, and admits this identity`,
    }));
    first ??= value;
  }
  return first;
}

export async function checkClock(exam: Examination, clock: string, against: string, aheadMs: number): Promise<void> {
  const mend =
    'Synchronize both machines, with NTP for example. Skew cuts leases and deadlines short, or stretches them.';
  await exam.check('clock', mend, async () => {
    const skew = `${(Math.abs(aheadMs) / 1000).toFixed(1)} s ${aheadMs > 0 ? 'ahead of' : 'behind'}`;
    if (Math.abs(aheadMs) > MAX_SKEW_MS) throw new Error(`${clock} is ${skew} ${against}`);
    return { detail: `${clock} is within a second of ${against}` };
  });
}

export function checkDatabase(
  exam: Examination,
  name: string,
  config: DatabaseConfig,
  schema: Schema,
): Promise<InspectedDatabase | undefined> {
  const place = 'sqlite' in config ? config.sqlite : 'PostgreSQL';
  const mend =
    'sqlite' in config
      ? `${place} must be a SQLite database of this release, or absent, in a folder that this user can write to.`
      : "Check the server, the URL, the password and CA files, and the role's grants.";
  return exam.check(name, mend, async () => {
    const database = await inspectDatabase(config, schema);
    if (database) return { value: exam.own(database), detail: `${place} has the current schema` };
    return {
      detail: `${place} is new, or has no current schema`,
      warning: 'The daemon sets it up when it starts. If it has run before, this is not the place that it used.',
    };
  });
}

export function checkPolicy(
  exam: Examination,
  trust: PolicyTrust,
  read: () => Promise<string>,
): Promise<VerifiedPolicy | undefined> {
  const sign = 'Sign it with `phaselock policy sign` and give the bundle to the broker';
  const mend = `${sign}. Its key must be in \`trust.keys\`, and its issuer and audience as under \`trust\`.`;
  return exam.check('policy', mend, async () => {
    const policy = verifyBundle(await read(), trust, Date.now());
    return {
      value: policy,
      detail: `version ${policy.version}, until ${formatTime(policy.expiresAt)}`,
      warning: policy.expiresAt - Date.now() < POLICY_WARNING_MS && `It expires within a week. ${sign}.`,
    };
  });
}
