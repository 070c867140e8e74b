import { open, realpath, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { randomId } from '../core/digest.js';
import { messageOf, UsageError } from '../core/errors.js';

/** A reader sees the old content or the new, also after a crash. An existing file keeps its owner and mode. */
export async function replaceFile(path: string, content: string): Promise<void> {
  const before = await stat(path).catch(() => undefined);
  if (before && !before.isFile()) throw new UsageError(`cannot write ${path}: it is not a regular file`);
  const target = before ? await realpath(path) : path;
  const draft = `${target}.${randomId()}.tmp`;
  try {
    const file = await open(draft, 'wx', before ? 0o600 : 0o644);
    try {
      if (before) await file.chown(before.uid, before.gid).then(() => file.chmod(before.mode));
      await file.writeFile(content);
      await file.sync();
    } finally {
      await file.close();
    }
    await rename(draft, target);
    await syncFolder(dirname(target));
  } catch (error) {
    await rm(draft, { force: true }).catch(() => undefined);
    throw new UsageError(`cannot write ${path}: ${messageOf(error)}`);
  }
}

/** Makes the folder's entries, such as a new file's name, survive a crash. */
export async function syncFolder(path: string): Promise<void> {
  const folder = await open(path);
  await folder.sync().finally(() => folder.close());
}
