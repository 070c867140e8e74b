// Signs histories with a stack's own keys, as a broker that had gone wrong would.
import { readKeys } from '../../src/cli/evidence/files.js';
import { signCheckpoint, signSeal } from '../../src/evidence/checkpoint.js';
import { formatLine } from '../../src/evidence/lines.js';
import { signEvent } from '../../src/evidence/receipt.js';
import type { Story } from './story.js';

export async function forger({ installation }: Story) {
  const keys = await readKeys(installation.path('keys', 'broker.keys.json'));

  /** Numbers and links the events afresh, so that only what they say can be wrong. */
  function chain(events: any[]) {
    const reserved = new Map<string, string>();
    let digest = '';
    const lines = events.map((body, index) => {
      const event = { ...body, seq: index + 1, prev: digest };
      if (event.reserved?.startsWith?.('sha256:')) event.reserved = reserved.get(event.reservation);
      const receipt = signEvent(event, keys);
      if (event.type === 'call.reserved') reserved.set(event.reservation, receipt.digest);
      digest = receipt.digest;
      return formatLine('event', receipt.jws);
    });
    return { lines, end: { task: events[0].task, session: events[0].session, seq: events.length, digest } };
  }

  /** A sealed export of one tenant with one task. */
  function sealed(events: any[], time = Date.now()): string[] {
    const { lines, end } = chain(events);
    const common = { tenant: 'acme', time, restoredAt: 0 };
    const chains = [{ ...end, from: 1 }];
    const { jws, digest } = signCheckpoint(
      { schema: 'phaselock.checkpoint.v1', ...common, number: 1, prev: '', chains },
      keys,
    );
    const seal = signSeal({ schema: 'phaselock.seal.v1', ...common, checkpoint: 1, digest, archived: 0 }, keys);
    return [formatLine('checkpoint', jws), ...lines, formatLine('seal', seal)];
  }
  return { keys, chain, sealed };
}
