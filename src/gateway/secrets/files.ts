import { isUtf8 } from 'node:buffer';
import { constants } from 'node:fs';
import { access, readFile, realpath, stat } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { fail, PhaselockError } from '../../core/errors.js';
import {
  codeOf,
  fieldOf,
  inTime,
  MAX_SECRET_BYTES,
  missing,
  secretOf,
  segmentsOf,
  type SecretManager,
  type SecretRef,
  type SecretValue,
} from './manager.js';

const SOURCE = 'the secrets directory';

const REFUSALS: Record<string, string> = {
  ENOENT: 'does not exist',
  ENOTDIR: 'does not exist',
  ENAMETOOLONG: 'has too long a name',
  ELOOP: 'is a loop of symbolic links',
  EACCES: 'may not be read by the gateway',
};

/** Secrets as files under one directory, such as a mounted Kubernetes Secret. */
export class FileSecrets implements SecretManager {
  constructor(private readonly directory: string) {}

  async read(ref: SecretRef): Promise<SecretValue> {
    if (ref.version !== 'latest') missing(ref, `is a file, which has no version ${ref.version}: use "latest"`);
    try {
      // Kubernetes removes the old files just after it swaps the link, which can fall between two steps of a read.
      return await inTime(
        SOURCE,
        this.#load(ref).catch(() => this.#load(ref)),
      );
    } catch (error) {
      if (error instanceof PhaselockError) throw error;
      await this.check();
      const code = codeOf(error);
      return missing(ref, REFUSALS[code] ?? fail('SECRET_UNAVAILABLE', `a secret file cannot be read: ${code}`, error));
    }
  }

  async #load(ref: SecretRef): Promise<SecretValue> {
    const path = join(this.directory, ...segmentsOf(ref));
    const [root, file] = await Promise.all([realpath(this.directory), realpath(path)]);
    if (!file.startsWith(join(root, sep))) missing(ref, `is a link that leads out of ${SOURCE}`);
    const status = await stat(file);
    if (!status.isFile()) missing(ref, 'is not a file');
    if (status.size > MAX_SECRET_BYTES) missing(ref, `is larger than ${MAX_SECRET_BYTES} bytes`);
    const bytes = await readFile(file);
    if (!isUtf8(bytes) || bytes.includes(0)) missing(ref, 'is not UTF-8 text');
    const text = new TextDecoder()
      .decode(bytes)
      .replaceAll('\r\n', '\n')
      .replace(/(?<!\n)\n+$/, '');
    return {
      value: ref.field === undefined ? secretOf(ref, text) : fieldOf(ref, text, ref.field),
      version: status.mtime.toISOString(),
    };
  }

  check(): Promise<void> {
    return inTime(
      SOURCE,
      access(join(this.directory, sep), constants.X_OK).catch((error: unknown) =>
        fail('SECRET_UNAVAILABLE', `${SOURCE} cannot be opened: ${codeOf(error)}`, error),
      ),
    );
  }

  async close(): Promise<void> {}
}
