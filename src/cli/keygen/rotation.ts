// A key is added as standby, which every daemon accepts; then activated; and the old one is revoked last.
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, quote, UsageError } from '../../core/errors.js';
import { generateKey, publicKeys } from '../../core/key-generation.js';
import { KEY_PURPOSES, type KeyEntry, type KeyPurpose } from '../../core/keys.js';
import { suggestName } from '../../core/problems.js';
import { FILE_OF, PRIVATE_FILES, PURPOSES, readKeyFile, TRUST_FILE, withStatus, writeKeyFile } from './files.js';

/** The private keys in the folder. A file that is kept elsewhere, as the policy key should be, is passed over. */
export async function listKeys(dir: string): Promise<KeyEntry[]> {
  const paths = PRIVATE_FILES.map((name) => join(dir, name)).filter((path) => existsSync(path));
  if (paths.length === 0) throw new UsageError(`${dir} has no key files: make them with "phaselock keygen --dir DIR"`);
  return (await Promise.all(paths.map(readKeyFile))).flat();
}

export async function addKey(dir: string, name: string): Promise<KeyEntry> {
  const purpose = PURPOSES.find((each) => each === name);
  if (!purpose) throw new UsageError(`there is no purpose ${quote(name)}: ${suggestName(name, PURPOSES)}`);
  const key = withStatus(generateKey(purpose), 'standby');
  await change(dir, purpose, (keys) => [...keys, key]);
  return key;
}

/** Puts the key that was active on standby. */
export const activateKey = (dir: string, kid: string): Promise<KeyEntry> =>
  changeAround(dir, kid, (key) => {
    if (key.kid !== kid) return key.status === 'active' ? 'standby' : key.status;
    if (key.status === 'revoked') throw new UsageError(`${kid} is revoked: add a new key instead`);
    return 'active';
  });

export const revokeKey = (dir: string, kid: string): Promise<KeyEntry> =>
  changeAround(dir, kid, (key) => {
    if (key.kid !== kid) return key.status;
    if (key.status === 'active')
      throw new UsageError(`${kid} is active: add and activate another ${key.purpose} key first`);
    return 'revoked';
  });

/** Gives each key of the same purpose as `kid` its next status. Returns that key as it was. */
async function changeAround(dir: string, kid: string, next: (key: KeyEntry) => KeyEntry['status']): Promise<KeyEntry> {
  const all = await listKeys(dir);
  const subject = all.find((key) => key.kid === kid);
  if (!subject) throw new UsageError(`${dir} has no private key ${quote(kid)}: "keygen list" shows those that it has`);
  await change(dir, subject.purpose, (keys) =>
    keys.map((key) => (key.purpose !== subject.purpose || next(key) === key.status ? key : withStatus(key, next(key)))),
  );
  return subject;
}

/**
 * The private file is the record, and is written first. The trust file then takes over that purpose's statuses, so
 * the next step mends a crash between the two. Public keys whose private half lives elsewhere are left alone.
 */
async function change(dir: string, purpose: KeyPurpose, edit: (keys: KeyEntry[]) => KeyEntry[]): Promise<void> {
  const [path, trustPath, lock] = [join(dir, FILE_OF[purpose]), join(dir, TRUST_FILE), join(dir, 'keygen.lock')];
  await writeFile(lock, '', { flag: 'wx' }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw new UsageError(`cannot change the keys: ${messageOf(error)}`);
    throw new UsageError(`another keygen is changing these keys; if none is running, delete ${lock}`);
  });
  try {
    const trusted = KEY_PURPOSES[purpose] === 'oct' ? undefined : await readKeyFile(trustPath);
    const keys = edit(await readKeyFile(path));
    await writeKeyFile(path, keys);
    if (!trusted) return;
    const current = publicKeys(keys).filter((key) => key.purpose === purpose);
    await writeKeyFile(trustPath, [...new Map([...trusted, ...current].map((key) => [key.kid, key])).values()]);
  } finally {
    await rm(lock);
  }
}
