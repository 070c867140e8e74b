import { hasReason, toPhaselockError } from '../core/errors.js';
import { verdictOf } from '../core/verdict.js';
import type { BrokerClient } from './authority.js';
import { deleteContext } from './closing.js';
import type { Parts, Work } from './parts.js';
import { recoverAttempt } from './transitions/attempts.js';
import { settleOverdue } from './transitions/settling.js';
import { recordWrite } from './writing.js';

/**
 * What a sidecar does under its own identity, for tasks whose agent may be gone: it delivers writes that an outage left
 * without a receipt, settles the attempts that its ledger has open and those whose lease has run out, and deletes the
 * contexts of closed tasks.
 */
export async function doChores(parts: Parts, broker: BrokerClient, workFor: (session: string) => Work): Promise<void> {
  const { sessions, ledger, store, log } = parts;
  const run = (session: string, chore: (work: Work) => Promise<unknown>) =>
    sessions
      .inTurn(session, () => chore(workFor(session)))
      .catch((err: unknown) => {
        if (hasReason(err, 'BROKER_UNAVAILABLE', 'STORE_UNAVAILABLE')) throw err;
        log.warn({ err, session }, 'a chore failed');
      });

  async function recoverOwnAttempts(): Promise<void> {
    for (const attempt of await ledger.open()) {
      await run(attempt.session, (work) =>
        recoverAttempt(work, attempt).catch((thrown: unknown) => {
          const error = toPhaselockError(thrown);
          if (!error.isRefusal) throw error;
          return ledger.end(attempt.id, verdictOf(error));
        }),
      );
    }
  }

  async function doWhatTheBrokerLists(): Promise<void> {
    for (const session of (await broker.listChores({ store: store.id })).sessions) {
      await run(session, async (work) => {
        const standing = await work.authority.check();
        return standing.task.state === 'CLOSED' ? deleteContext(work, standing) : settleOverdue(work, standing);
      });
    }
  }

  sessions.forgetIdle();
  for (const session of Array.from(parts.undelivered.keys())) await run(session, deliver);
  // A ledger on a full disk must not hold up the rest, which needs none.
  await recoverOwnAttempts().finally(doWhatTheBrokerLists);
}

/** A refusal means that the context has moved on or ended, so the write needs no receipt from here any more. */
async function deliver(work: Work): Promise<void> {
  const { undelivered, authority, metrics } = work;
  const written = undelivered.get(authority.session);
  if (!written) return;
  try {
    if (await recordWrite(work, written)) metrics.drained();
  } catch (error) {
    if (toPhaselockError(error).control === 'ERROR') throw error;
    undelivered.delete(authority.session);
  }
}
