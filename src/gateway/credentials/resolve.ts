import { sha256 } from '../../core/digest.js';
import { fail, quote } from '../../core/errors.js';
import type { KeyRing } from '../../core/keys.js';
import { unseal } from '../../core/seal.js';
import type { Secret } from '../../core/secret.js';
import { secretsOf, type Operation, type Policy } from '../../policy/policy.js';
import type { Reservation } from '../journal.js';
import type { SecretManager } from '../secrets/manager.js';

export interface ResolvedSecrets {
  /** By the policy's name. */
  readonly values: ReadonlyMap<string, Secret>;
  /** Of those from the manager. */
  readonly versions: Record<string, string>;
}

/** Fetches or unseals the operation's secrets, each only if the reservation holds a handle for that very value. */
export async function resolveSecrets(
  { secrets: manager, keys }: { secrets: SecretManager; keys: KeyRing },
  { reservation, policy, operation }: { reservation: Reservation; policy: Policy; operation: Operation },
  sealed: Readonly<Record<string, string>>,
): Promise<ResolvedSecrets> {
  const values = new Map<string, Secret>();
  const versions: Record<string, string> = {};
  const resolve = async (name: string) => {
    const source = policy.secrets[name];
    const handle = reservation.handles.find(({ secret }) => secret === name);
    if (!source || !handle) fail('BINDING_MISMATCH', `the reservation has no handle for the secret ${quote(name)}`);
    let value: Secret;
    if (source.from === 'manager') {
      const path = source.path.replaceAll('{tenant}', () => reservation.tenant);
      const found = await manager.read({ path, field: source.field, version: source.version });
      value = found.value;
      versions[name] = String(found.version);
    } else {
      const seal = Object.hasOwn(sealed, name) ? sealed[name] : undefined;
      if (seal === undefined || sha256(seal) !== handle.version) {
        fail('BINDING_MISMATCH', `the sealed value of ${quote(name)} is not the one that was reserved`);
      }
      value = unseal(keys, reservation.session, seal);
    }
    if (value.reveal() === '') fail('SECRET_MISSING', `the secret ${quote(name)} is empty`);
    values.set(name, value);
  };
  await Promise.all(secretsOf(operation).map(resolve));
  return { values, versions };
}
