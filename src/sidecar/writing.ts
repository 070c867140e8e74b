import { extendDigest, NO_ITEMS } from '../context/context.js';
import { ItemMaker, type Origin } from '../context/draft.js';
import type { Intake } from '../context/intake.js';
import { describeEntry, type Entry } from '../context/item.js';
import type { Rules } from '../context/rules.js';
import { storeKey, writeHeader, type Header } from '../context/stored.js';
import { makeRoom } from '../context/window.js';
import { randomId } from '../core/digest.js';
import { fail, toPhaselockError } from '../core/errors.js';
import { mapInSteps, runInSlices } from '../core/steps.js';
import { packOutbox } from '../evidence/outbox.js';
import { toRanges, type IdRanges, type WriteStatement } from '../evidence/statements.js';
import type { RecordRequest, RecordResponse } from '../gen/phaselock/v1/authority.js';
import type { Standing } from './authority.js';
import { contended, type Loaded } from './loading.js';
import type { Work } from './parts.js';

/** The store keeps a context a little past its end, so that the broker's clock, not the store's, is what ends it. */
const STORE_GRACE_MS = 60_000;

/** `lifetime` is for the statement, if the write starts the context's lifetime again; `lifetimeMs` is for the store. */
export function lifetimes({ task, now }: Standing, { policy }: Rules, restart = policy.context.refreshOnWrite) {
  const lifetime = restart ? policy.context.lifetime : undefined;
  return { lifetime, lifetimeMs: (lifetime ?? Math.max(0, task.contextExpiresAt - now)) + STORE_GRACE_MS };
}

/** A write that the store holds and the broker has yet to record. */
export interface Written {
  readonly outbox: string;
  readonly digest: string;
  readonly entries: readonly Entry[];
  readonly evicted: number[];
}

/** A write that `open` shows already. Until `stored` resolves, nothing may come of it and the session's turn lasts. */
export interface Writing extends Written {
  readonly stored: Promise<void>;
}

/** Makes items of the drafts, makes room for them, and sends them to the store with their evidence, as one step. */
export async function write(
  work: Work,
  { standing, rules, open }: Loaded,
  origin: Pick<Origin, 'request' | 'receipt'> & { reservation?: string },
  { drafts }: Intake,
): Promise<Writing> {
  const { context, key, header: before } = open;
  const { session } = standing.task;
  const maker = new ItemMaker(before.nextItemId, rules, { now: standing.now, agent: work.authority.agent, ...origin });
  const entries = await runInSlices(mapInSteps(drafts, (draft) => maker.make(draft), 1));

  const { expired, evicted, retained, size, freshUntil } = makeRoom(context, entries, maker);
  const added = [...entries, ...retained];
  const leaving = new Set([...expired, ...evicted]);
  const staying = leaving.size > 0 ? [...context.entries()].filter((entry) => !leaving.has(entry)) : undefined;
  const header: Header = {
    ...before,
    revision: before.revision + 1,
    tokenizer: rules.policy.context.tokenizerDigest,
    operationId: randomId(),
    nextItemId: maker.nextId,
    ids: extendRanges(staying ? toRanges(idsOf(staying)) : before.ids, added),
    itemsDigest: extendDigest(staying ? extendDigest(NO_ITEMS, staying) : before.itemsDigest, added),
    hasRequest: before.hasRequest || entries.some(({ item }) => item.kind === 'user_request'),
  };
  const { scope, epoch, revision, operationId, nextItemId } = header;
  const state = writeHeader(header);
  const { lifetime, lifetimeMs } = lifetimes(standing, rules);
  const statement: WriteStatement = {
    schema: 'phaselock.write.v1',
    operationId,
    scope,
    epoch,
    revision,
    nextItemId,
    size,
    lifetime,
    previous: open.digest,
    digest: state.digest,
    added: added.map(describeEntry),
    expired: toRanges(idsOf(expired)),
    evicted: toRanges(idsOf(evicted)),
    reservation: origin.reservation,
  };
  const outbox = packOutbox(statement, key);
  const forget = (error: unknown): never => {
    work.sessions.forget(session);
    throw error;
  };
  const { boxes, emptied } = await open.boxes.pack(added, leaving).catch(forget);
  const expected = open.digest || undefined;
  const stored = work.store
    .append(storeKey(scope), { expected, state: { revision, outbox, ...state }, boxes, emptied, lifetimeMs })
    .then((outcome) => (outcome === 'COMMITTED' ? work.metrics.written(size, rules.room) : contended()))
    .catch(forget);

  context.remove([...leaving]);
  context.add(added);
  context.freshUntil = freshUntil;
  work.sessions.keep(session, Object.assign(open, { header, digest: state.digest, rules }));
  return { stored, outbox, digest: state.digest, entries, evicted: idsOf(leaving) };
}

export const idsOf = (entries: Iterable<Entry>): number[] => [...entries].map(({ item }) => item.id);

function extendRanges(ranges: IdRanges, added: readonly Entry[]): IdRanges {
  const [last, [next, ...rest]] = [ranges.at(-1), toRanges(idsOf(added))];
  if (!next) return ranges;
  return last?.[1] === next[0] - 1 ? [...ranges.slice(0, -1), [last[0], next[1]], ...rest] : [...ranges, next, ...rest];
}

/** Has the broker record a write, an export or both. A write that gets no answer is left to the chores. */
export async function record(
  { authority, undelivered }: Work,
  written: Pick<Written, 'outbox' | 'digest'> | undefined,
  exported: Pick<RecordRequest, 'exportJson' | 'heldHandles'> = { exportJson: '', heldHandles: {} },
): Promise<RecordResponse> {
  const response = await authority
    .ask('record', { outbox: written?.outbox ?? '', ...exported })
    .catch((error: unknown) => {
      if (written && toPhaselockError(error).control === 'ERROR') {
        undelivered.set(authority.session, { outbox: written.outbox, digest: written.digest });
      }
      throw error;
    });
  // An empty receipt means that another sidecar delivered the outbox first.
  const { writeReceipt } = response;
  if (writeReceipt && authority.receipt(writeReceipt, 'context.written').event.write.digest !== written?.digest) {
    fail('RECEIPT_INVALID', 'the receipt is for another write');
  }
  undelivered.delete(authority.session);
  return response;
}

export const recordWrite = async (work: Work, written: Pick<Written, 'outbox' | 'digest'>): Promise<string> =>
  (await record(work, written)).writeReceipt;
