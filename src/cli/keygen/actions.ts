import type { KeyPurpose } from '../../core/keys.js';
import { printable } from '../../core/problems.js';
import { generateKeyFiles } from './files.js';
import { activateKey, addKey, listKeys, revokeKey } from './rotation.js';

const TASKS_END = 'every task that is open now has ended';
const AUDITED = `${TASKS_END}, and its evidence has been verified`;
const REVOKE_WHEN: Record<KeyPurpose, string> = {
  policy: 'every policy that a task is pinned to has been signed with the new key',
  'broker-signing': AUDITED,
  'gateway-signing': AUDITED,
  seal: TASKS_END,
  pepper: TASKS_END,
  wrap: TASKS_END,
};

export async function generate(dir: string): Promise<void> {
  const files = await generateKeyFiles(dir);
  console.log(`${files.policy}: for whoever signs policies, and for no daemon`);
  console.log(`${files.broker}: for brokers only`);
  console.log(`${files.gateway}: for gateways only`);
  console.log(`${files.trust}: public keys, for every daemon and auditor`);
}

export async function add(dir: string, purpose: string): Promise<void> {
  const { kid } = await addKey(dir, purpose);
  console.log(kid);
  console.error(`It is on standby. Once every daemon has the new files, run "keygen activate ${kid}".`);
}

export async function activate(dir: string, kid: string): Promise<void> {
  const { purpose } = await activateKey(dir, kid);
  console.log(`${kid} is the active ${purpose} key. The one before it stays on standby until you revoke it.`);
  console.log(`That is safe once ${REVOKE_WHEN[purpose]}.`);
}

export async function revoke(dir: string, kid: string): Promise<void> {
  await revokeKey(dir, kid);
  console.log(`${kid} is revoked.`);
}

export async function list(dir: string): Promise<void> {
  const keys = (await listKeys(dir)).toSorted((a, b) => a.purpose.localeCompare(b.purpose));
  const rows = keys.map(({ kid, purpose, status, since }) => [
    kid,
    purpose,
    status,
    typeof since === 'string' ? since : '',
  ]);
  const width = Math.max(...keys.map(({ kid }) => kid.length));
  for (const [kid = '', purpose = '', status = '', since = ''] of [['KID', 'PURPOSE', 'STATUS', 'SINCE'], ...rows]) {
    console.log(`${kid.padEnd(width)}  ${purpose.padEnd(15)}  ${status.padEnd(7)}  ${printable(since)}`);
  }
}
