import type { Stoppable } from '../../core/periodic.js';

/** Starts something, and on SIGTERM or SIGINT lets it drain and exits with 0. A second signal ends it at once. */
export async function runUntilSignal(start: () => Promise<Stoppable>): Promise<never> {
  const signalled = new Promise<void>((resolve) => {
    const onSignal = () => {
      process.off('SIGTERM', onSignal).off('SIGINT', onSignal);
      resolve();
    };
    process.on('SIGTERM', onSignal).on('SIGINT', onSignal);
  });
  const running = await Promise.race([start(), signalled]);
  await signalled;
  await running?.stop();
  process.exit(0);
}
