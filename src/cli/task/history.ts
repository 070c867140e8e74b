import { join } from 'node:path';
import type { Orchestrator } from '../../client/orchestrator.js';
import { sha256 } from '../../core/digest.js';
import { fail } from '../../core/errors.js';
import { unverifiedPayload } from '../../core/jws.js';
import { KeyRing } from '../../core/keys.js';
import type { Event } from '../../evidence/events.js';
import { verifyReceipt } from '../../evidence/receipt.js';
import { devFolder } from '../connection.js';
import { readKeyFile, TRUST_FILE } from '../keygen/files.js';
import { formatTime, plural, printJson, printLines, printNote } from '../terminal.js';
import { ItemStory } from './item-story.js';
import { report, taskIn, type TaskAction } from './target.js';
import { summarize } from './timeline.js';

async function* signedEvents(broker: Orchestrator, task: string): AsyncGenerator<string> {
  for (let after = 0; ;) {
    const { events } = await broker.readEvidence({ task, after });
    if (events.length === 0) return;
    yield* events;
    after += events.length;
  }
}

/** Each event is checked to be this task's and to follow the one before and, with keys, to be the broker's. */
async function* chainedEvents(broker: Orchestrator, task: string, keys: KeyRing | undefined): AsyncGenerator<Event> {
  let last = { seq: 0, digest: '' };
  for await (const jws of signedEvents(broker, task)) {
    if (keys) verifyReceipt(jws, keys);
    const payload = unverifiedPayload(jws);
    const event = JSON.parse(payload) as Event;
    if (
      event.seq !== last.seq + 1 ||
      event.prev !== last.digest ||
      event.task !== task ||
      event.tenant !== broker.tenant
    ) {
      fail('RECEIPT_INVALID', `the task's chain is broken after event ${last.seq}`);
    }
    last = { seq: event.seq, digest: sha256(payload) };
    yield event;
  }
}

const line = ({ seq, time }: Pick<Event, 'seq' | 'time'>, text: string): string =>
  `${String(seq).padStart(5)}  ${formatTime(time)}  ${text}`;

export const show: TaskAction<{ item?: number; trust?: string }> = async (broker, task, flags) => {
  const dev = devFolder(flags);
  const fromVariable = flags.dev ? undefined : process.env['PHASELOCK_TRUST'] || undefined;
  const trust = flags.trust ?? fromVariable ?? (dev && join(dev, 'keys', TRUST_FILE));
  const keys = trust ? new KeyRing(await readKeyFile(trust)) : undefined;
  const story = flags.item === undefined ? undefined : new ItemStory(flags.item);

  let [count, epoch] = [0, 0];
  for await (const event of chainedEvents(broker, task, keys)) {
    count++;
    if (story) story.read(event);
    else if (flags.json) printJson(event);
    else printLines([line(event, summarize(event)), ...(event.epoch === epoch ? [] : [heading(event)])]);
    epoch = event.epoch;
  }
  if (story) {
    const answer = story.conclude(taskIn(await broker.describeTask({ task })).state);
    report(flags, answer, [answer.explanation, '', ...answer.steps.map((step) => line(step, step.text))]);
  }
  printNote(
    keys
      ? `${plural(count, 'event')}: signatures and chain checked.`
      : `${plural(count, 'event')}: chain checked, signatures NOT checked; give --trust for that.`,
  );
};

const heading = ({ phase, epoch, policyVersion }: Event): string =>
  `-----  phase ${phase}, epoch ${epoch}, policy version ${policyVersion}`;

export const evidence: TaskAction = async (broker, task, flags) => {
  for await (const jws of signedEvents(broker, task)) {
    report(flags, flags.json && { jws, event: JSON.parse(unverifiedPayload(jws)) as unknown }, [jws]);
  }
};
