import { readFile } from 'node:fs/promises';

export interface Stoppable {
  /** Resolves once nothing is running any more. */
  stop(): Promise<void>;
}

/** Runs `work` with `intervalMs` between runs, never two at once. It does not keep the process alive. */
export function repeat(intervalMs: number, work: () => Promise<void>, onError: (error: unknown) => void): Stoppable {
  let running: Promise<void> | undefined;
  const timer = setInterval(() => {
    running ??= work()
      .catch(onError)
      .finally(() => (running = undefined));
  }, intervalMs).unref();
  return {
    async stop() {
      clearInterval(timer);
      await running;
    },
  };
}

/**
 * Gives `load` the files' contents now, and again whenever they change. The first failure is thrown; later ones go to
 * `onError` once each and are tried again, so a half-written set leaves the last good one in force. It polls by path,
 * since Kubernetes updates a mount by swapping a symlink.
 */
export async function followFiles(
  paths: readonly string[],
  load: (contents: Buffer[]) => void | Promise<void>,
  onError: (error: unknown) => void,
  intervalMs = 1000,
): Promise<Stoppable> {
  let loaded: Buffer[] | undefined;
  let reported: string | undefined;
  const poll = async () => {
    const contents = await Promise.all(paths.map((path) => readFile(path)));
    if (!loaded?.every((content, index) => contents[index]?.equals(content))) await load(contents);
    [loaded, reported] = [contents, undefined];
  };
  await poll();
  return repeat(intervalMs, poll, (error) => {
    if (reported !== String(error)) onError(error);
    reported = String(error);
  });
}
