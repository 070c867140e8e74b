// A folder of key files: one set of private keys for each holder, and all the public keys in trust.json.
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, UsageError } from '../../core/errors.js';
import { generateKey, publicKeys } from '../../core/key-generation.js';
import { KeyRing, keySetSchema, type KeyEntry, type KeyPurpose } from '../../core/keys.js';
import { replaceFile } from '../replace-file.js';

export const TRUST_FILE = 'trust.json';
export const FILE_OF: Readonly<Record<KeyPurpose, string>> = {
  policy: 'policy.keys.json',
  'broker-signing': 'broker.keys.json',
  pepper: 'broker.keys.json',
  wrap: 'broker.keys.json',
  'gateway-signing': 'gateway.keys.json',
  seal: 'gateway.keys.json',
};
export const PURPOSES = Object.keys(FILE_OF) as KeyPurpose[];
export const PRIVATE_FILES = [...new Set(Object.values(FILE_OF))];

export interface KeyFiles {
  readonly policy: string;
  readonly broker: string;
  readonly gateway: string;
  readonly trust: string;
}

const serialize = (keys: readonly KeyEntry[]) => `${JSON.stringify({ keys }, null, 2)}\n`;

/** Records when the key got its status, which tells an operator when the next step is safe. */
export const withStatus = (key: KeyEntry, status: KeyEntry['status']): KeyEntry => ({
  ...key,
  status,
  since: new Date().toISOString(),
});

/** Writes one active key of each purpose. If any of the files exists, it fails and leaves the folder as it was. */
export async function generateKeyFiles(dir: string): Promise<KeyFiles> {
  const keys = PURPOSES.map((purpose) => withStatus(generateKey(purpose), 'active'));
  const written: string[] = [];
  const create = async (name: string, entries: readonly KeyEntry[], mode: number) => {
    await writeFile(join(dir, name), serialize(entries), { flag: 'wx', mode, flush: true });
    written.push(join(dir, name));
  };
  try {
    await mkdir(dir, { recursive: true, mode: 0o700 });
    for (const name of PRIVATE_FILES)
      await create(
        name,
        keys.filter((key) => FILE_OF[key.purpose] === name),
        0o600,
      );
    await create(TRUST_FILE, publicKeys(keys), 0o644);
  } catch (error) {
    await Promise.all(written.map((path) => rm(path)));
    const { code, path } = error as NodeJS.ErrnoException;
    if (code !== 'EEXIST' || path === dir) throw new UsageError(`cannot write keys: ${messageOf(error)}`);
    throw new UsageError(`${path} exists, and keys are never overwritten: to rotate one, start with "keygen add"`);
  }
  return {
    policy: join(dir, FILE_OF.policy),
    broker: join(dir, FILE_OF.wrap),
    gateway: join(dir, FILE_OF.seal),
    trust: join(dir, TRUST_FILE),
  };
}

/** The keys of one file, all of which are known to load. */
export async function readKeyFile(path: string): Promise<KeyEntry[]> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw new UsageError(`cannot read the key file: ${messageOf(error)}`);
  });
  return parseKeyFile(path, bytes);
}

export function parseKeyFile(path: string, bytes: Buffer): KeyEntry[] {
  try {
    const { keys } = keySetSchema.parse(JSON.parse(new TextDecoder().decode(bytes)));
    new KeyRing().replace(keys);
    return keys;
  } catch (error) {
    // A parser's message can quote the file, and so a private key.
    throw new UsageError(
      `${path}: ${error instanceof UsageError ? error.message : 'not a key set as "phaselock keygen" writes it'}`,
    );
  }
}

export const writeKeyFile = (path: string, keys: readonly KeyEntry[]): Promise<void> =>
  replaceFile(path, serialize(keys));
