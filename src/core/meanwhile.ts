// A call spends most of its time waiting for another process. These put that time to use.
import { setImmediate as nextTurn } from 'node:timers/promises';

/** Waits until all that the present event has set off has run as far as it can. */
export const endOfEvent = (): Promise<void> => new Promise((resolve) => process.nextTick(resolve));

/** Waits until what this turn of the event loop has sent is on its socket. Work that began sooner would hold it back. */
export const afterSending = (): Promise<void> => nextTurn();

/** Does `work` while another process answers `request`. It waits for both, and the request's error comes first. */
export async function meanwhile<Answer, Result>(
  request: Answer | Promise<Answer>,
  work: () => Result | Promise<Result>,
): Promise<[Answer, Result]> {
  const [answer, result] = await Promise.allSettled([request, ahead(work)]);
  if (answer.status === 'rejected') throw answer.reason;
  if (result.status === 'rejected') throw result.reason;
  return [answer.value, result.value];
}

/** Its failure matters only to whoever awaits it. */
export function perhapsUnused<Result>(result: Promise<Result>): Promise<Result> {
  result.catch(() => {});
  return result;
}

/** Starts `work` as `meanwhile` does, for a result that may never be needed. */
export const ahead = <Result>(work: () => Result | Promise<Result>): Promise<Result> =>
  perhapsUnused(afterSending().then(work));
