// Brings a context into the state that the broker's head names, or says exactly why it cannot (R5, R11).
import { setTimeout as sleep } from 'node:timers/promises';
import { Boxes } from '../context/boxes.js';
import { Context, extendDigest, NO_ITEMS } from '../context/context.js';
import { rulesFor, type Rules } from '../context/rules.js';
import type { StoredContext, StoredState } from '../context/store/store.js';
import { corruptPopulation, readHeader, storeKey, type Header } from '../context/stored.js';
import { fail, hasReason } from '../core/errors.js';
import { errorOf } from '../core/verdict.js';
import { fromRanges } from '../evidence/statements.js';
import { scopeOf, type Standing } from './authority.js';
import type { Work } from './parts.js';
import type { OpenContext } from './sessions.js';
import { settleOverdue } from './transitions/settling.js';

const MAX_TRIES = 12;

export const contended = (): never => fail('REVISION_CONFLICT', 'other writers keep changing the context; try again');

/** Runs `attempt` again for as long as another sidecar's write gets in before it. */
export async function retryingConflicts<Result>(attempt: (tries: number) => Promise<Result>): Promise<Result> {
  for (let tries = 0; ; tries++) {
    try {
      return await attempt(tries);
    } catch (error) {
      if (tries === MAX_TRIES || !hasReason(error, 'REVISION_CONFLICT')) throw error;
      if (tries > 0) await sleep(Math.random() * Math.min(100, 2 ** tries));
    }
  }
}

/** The task's standing, after settling a transition that has lost its lease. */
export async function currentStanding(work: Work, withDetails = false): Promise<Standing> {
  const check = () => work.authority.check(work.sessions.get(work.authority.session)?.header.epoch, withDetails);
  let standing = await check();
  if (await settleOverdue(work, standing)) standing = await check();
  const cached = work.sessions.get(standing.task.session);
  if (cached && (cached.header.epoch !== standing.task.epoch || standing.task.state === 'CLOSED')) {
    work.sessions.forget(standing.task.session);
  }
  return standing;
}

/** Whether a transition may have put the next epoch in the store, which then differs from the head by rights. */
export const mayBeRewritten = ({ task }: Standing): boolean =>
  ['PREPARED', 'COMMITTED', 'RECONCILING'].includes(task.pending?.stage ?? '');

export const rulesOf = async (work: Work, standing: Standing): Promise<Rules> =>
  rulesFor(await work.policy(standing, standing.task.policyDigest), standing.task.phase);

export interface Loaded {
  readonly standing: Standing;
  readonly rules: Rules;
  readonly open: OpenContext;
}

/** The context of a task that may be worked on now. With `trustCache`, a compare-and-swap must follow. */
export async function loadWorkable(work: Work, trustCache: boolean, known?: Standing): Promise<Loaded> {
  const standing = known ?? (await currentStanding(work));
  if (standing.blocked) throw errorOf(standing.blocked);
  const rules = await rulesOf(work, standing);
  return { standing, rules, open: await load(work, standing, { rules, trustCache }) };
}

/** Throws REVISION_CONFLICT if the head has moved since `standing` was read, which includes moving it here. */
export async function load(
  work: Work,
  standing: Standing,
  { rules, trustCache }: { rules?: Rules; trustCache?: boolean } = {},
): Promise<OpenContext> {
  const { store, sessions } = work;
  const { head, task } = standing;
  if (standing.store && standing.store !== store.id) {
    fail(
      'CONTEXT_MISSING',
      "the context is in another sidecar's store; the orchestrator can reset the task to move it",
    );
  }
  const known = sessions.get(task.session);
  const cached = known?.header.epoch === task.epoch ? known : undefined;
  const scope = cached?.header.scope ?? scopeOf(standing);
  if (cached?.digest === head.digest) {
    if (trustCache || ((await store.peek(storeKey(scope)))?.digest ?? '') === head.digest) return cached;
  }

  const base = cached && cached.header.revision < head.revision ? cached : undefined;
  const stored = await store.read(storeKey(scope), base?.header.nextItemId);
  if ((stored?.digest ?? '') !== head.digest) return explainDifference(work, standing, scope, stored);

  const key = cached?.key ?? (await keyOf(work, standing));
  const fresh = { context: new Context(), key, boxes: new Boxes(key), handles: new Map<string, string>() };
  if (!stored) return sessions.keep(task.session, { ...fresh, header: emptyHeader(standing, scope), digest: '' });
  sessions.forget(task.session);
  const header = readHeader(stored, scope);
  if (header.epoch !== task.epoch || header.phase !== task.phase || header.policy !== task.policyDigest) {
    fail('CONTEXT_WRONG_SCOPE', 'the context is of another epoch, phase or policy than the task');
  }
  const open = base ?? { ...fresh, header: emptyHeader(standing, scope), digest: '' };
  await catchUp(open, header, stored, rules).catch((error: unknown) => {
    // The cache may hold a write that a failover lost. It is forgotten now, so the next try judges the store alone.
    if (base) contended();
    throw error;
  });
  return sessions.keep(task.session, open);
}

async function keyOf({ authority }: Work, standing: Standing): Promise<Buffer> {
  const { contextKey, task } = standing.contextKey.length > 0 ? standing : await authority.check();
  if (task.epoch !== standing.task.epoch) contended();
  if (contextKey.length === 0)
    fail('CONTEXT_CORRUPT', "the context's key is gone; the orchestrator can reset the task");
  return contextKey;
}

/** Revision 0 is the one case in which an absent context is an empty one: the broker vouches for it (L12). */
const emptyHeader = ({ task }: Standing, scope: string): Header => ({
  schema: 'phaselock.context.v1',
  scope,
  epoch: task.epoch,
  phase: task.phase,
  revision: 0,
  policy: task.policyDigest,
  tokenizer: '',
  operationId: '',
  nextItemId: 1,
  ids: [],
  itemsDigest: NO_ITEMS,
  hasRequest: false,
});

/** Adds the items that `open` lacks, drops those that have left, and checks the result against the header (L13). */
async function catchUp(
  open: OpenContext,
  header: Header,
  stored: StoredContext,
  rules: Rules | undefined,
): Promise<void> {
  const { context, boxes } = open;
  const added = await boxes.unpack(stored.boxes, rules);
  const present = new Set(fromRanges(header.ids));
  const gone = [...context.entries()].filter(({ item }) => !present.has(item.id));
  context.remove(gone);
  boxes.takeOut(gone);
  const before = gone.length > 0 ? extendDigest(NO_ITEMS, context.entries()) : open.header.itemsDigest;
  if (extendDigest(before, added) !== header.itemsDigest) corruptPopulation();
  context.add(added);
  context.freshUntil = 0;
  open.header = header;
  open.digest = stored.digest;
}

async function explainDifference(
  work: Work,
  standing: Standing,
  scope: string,
  stored: StoredState | undefined,
): Promise<never> {
  const { head, task } = standing;
  const header = stored && readHeader(stored, scope);
  if (stored && header?.revision === head.revision + 1 && header.epoch === task.epoch) {
    // A sidecar died between its write and its receipt, or is between them now.
    const refusal = await drain(work, stored).catch((error: unknown) => error);
    if (refusal === undefined) contended();
    if (!hasReason(refusal, 'CONTEXT_UNRECEIPTED', 'REVISION_CONFLICT')) throw refusal;
  }

  const [again, state] = [await work.authority.check(task.epoch), await work.store.peek(storeKey(scope))];
  if (again.head.digest !== head.digest || state?.digest !== stored?.digest) contended();
  const blockedSince = again.blocked?.reason !== standing.blocked?.reason;
  if (again.blocked && (blockedSince || mayBeRewritten(again))) throw errorOf(again.blocked);
  const mend = 'the orchestrator can reset the task';
  if (!header)
    fail('CONTEXT_MISSING', `the store has no context, though revision ${head.revision} was recorded; ${mend}`);
  const revisions = `the store has revision ${header.revision} and the broker recorded ${head.revision}`;
  if (header.revision > head.revision)
    fail('CONTEXT_UNRECEIPTED', `${revisions}, with no valid evidence between; ${mend}`);
  return fail('CONTEXT_ROLLED_BACK', `${revisions}${header.revision === head.revision ? ' differently' : ''}; ${mend}`);
}

/** Delivers the outbox (R15). It resolves only if that moved the head or found it moved. */
async function drain({ authority, metrics }: Work, stored: StoredState): Promise<undefined> {
  const { writeReceipt } = await authority.ask('record', { outbox: stored.outbox, exportJson: '', heldHandles: {} });
  if (writeReceipt) metrics.drained();
  else if ((await authority.check()).head.digest !== stored.digest) fail('REVISION_CONFLICT', 'the outbox is stale');
  return undefined;
}
