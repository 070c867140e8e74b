import { readFile } from 'node:fs/promises';
import { KEY_PURPOSES, KeyRing, type KeyEntry, type KeyPurpose } from '../../core/keys.js';
import { checkedKeys } from '../daemons/daemon.js';
import type { Examination } from './examination.js';

const PUBLIC: readonly KeyPurpose[] = ['policy', 'broker-signing', 'gateway-signing', 'seal'];

const isAccepted = ({ status }: KeyEntry) => status !== 'revoked';
const listsKey = (keys: readonly KeyEntry[], { kid, x }: KeyEntry) =>
  keys.some((other) => other.kid === kid && other['x'] === x && isAccepted(other));

export function checkTrust(
  exam: Examination,
  file: string,
): Promise<{ entries: KeyEntry[]; ring: KeyRing } | undefined> {
  return exam.check('trust', 'Set `trust.keys` to the trust.json that `phaselock keygen` wrote.', async () => {
    const entries = checkedKeys(file, await readFile(file), []);
    const lacking = PUBLIC.filter((purpose) => !entries.some((key) => key.purpose === purpose && isAccepted(key)));
    if (lacking.length > 0) throw new Error(`${file} has no usable ${lacking.join(' or ')} key`);
    return { value: { entries, ring: new KeyRing(entries) }, detail: `${file} has a public key for each purpose` };
  });
}

/** Others must trust what the daemon signs with, and it must be able to open what they seal. */
export async function checkOwnKeys(
  exam: Examination,
  file: string,
  held: readonly KeyPurpose[],
  trusted: readonly KeyEntry[] | undefined,
): Promise<void> {
  const mend = "Set `keys` to this daemon's own file from `phaselock keygen`, of the same run as trust.json.";
  await exam.check('keys', mend, async () => {
    const own = checkedKeys(file, await readFile(file), held);
    const isUsed = ({ status, purpose }: KeyEntry) =>
      status === 'active' && held.includes(purpose) && KEY_PURPOSES[purpose] !== 'oct';
    const untrusted = trusted && own.find((key) => isUsed(key) && !listsKey(trusted, key));
    if (untrusted)
      throw new Error(`the active key ${untrusted.kid} is not among the trusted keys, or is revoked there`);
    const unheld = trusted?.find((key) => isUsed(key) && key.purpose === 'seal' && !listsKey(own, key));
    if (unheld) throw new Error(`sidecars seal to ${unheld.kid}, which ${file} lacks`);
    return { detail: `${file} has active ${held.join(', ')} keys` };
  });
}
