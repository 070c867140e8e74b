// The context on the far side of a transition, as the store and the broker get it (T21, T24).
import { Boxes, storedDigest } from '../../context/boxes.js';
import { Context } from '../../context/context.js';
import { describeEntry, type Entry } from '../../context/item.js';
import type { Swap } from '../../context/store/store.js';
import { writeHeader, type Header } from '../../context/stored.js';
import type { Event } from '../../evidence/events.js';
import { packOutbox } from '../../evidence/outbox.js';
import { constraintDigest, toRanges, type CommitStatement, type ItemFate } from '../../evidence/statements.js';
import { scopeOf, type Standing } from '../authority.js';
import type { OpenContext } from '../sessions.js';
import { idsOf, lifetimes } from '../writing.js';
import type { Plan } from './planning.js';

/** What the broker is asked to prepare. */
export interface Output {
  /** With their handle items bound to the lease. */
  readonly entries: readonly Entry[];
  readonly outputDigest: string;
  readonly priorSequence: number;
}

export interface NextContext {
  readonly swap: Swap;
  readonly constraint: string;
  /** For the cache, once the transition has passed. */
  readonly open: OpenContext;
}

const isUnchanged = ({ fate, cause, fields = [] }: ItemFate): boolean =>
  fate === 'keep' && !cause && fields.every((field) => field.fate === 'keep');

/** It touches nothing, so it need not wait for Prepare. */
export async function buildNextContext(
  standing: Standing,
  { to, rules, source }: Plan,
  begun: Event<'transition.begun'>,
  key: Buffer,
  { entries, outputDigest, priorSequence }: Output,
): Promise<NextContext> {
  const { lease, session, revision: expectedRevision } = begun;
  const { sequence, tokenDigest, expiresAt: leaseExpiresAt } = lease;
  const transition = { sequence, tokenDigest, leaseExpiresAt };
  const { fates = [], nextItemId = begun.nextItemId } = source?.projection ?? {};
  const header: Header = {
    schema: 'phaselock.context.v1',
    scope: scopeOf(standing),
    epoch: begun.epoch + 1,
    phase: to,
    // A reset skips a revision, to land above a write that the broker never heard of.
    revision: expectedRevision + (source ? 1 : 2),
    policy: rules.policy.digest,
    tokenizer: rules.policy.context.tokenizerDigest,
    operationId: lease.id,
    nextItemId,
    ids: toRanges(idsOf(entries)),
    itemsDigest: outputDigest,
    hasRequest: source?.header.hasRequest ?? false,
    transition,
  };
  const { scope, epoch, revision } = header;
  const state = writeHeader(header);
  const open = {
    context: new Context(entries),
    key,
    boxes: new Boxes(key),
    header,
    digest: state.digest,
    rules,
    handles: new Map(),
  };
  const { boxes } = await open.boxes.pack(entries);
  const { lifetime, lifetimeMs } = lifetimes(standing, rules, source ? undefined : true);
  const constraint = constraintDigest({ session, expectedRevision, priorSequence, outputDigest, ...transition });
  const commit: CommitStatement = {
    schema: 'phaselock.commit.v1',
    scope,
    epoch,
    revision,
    nextItemId,
    outputDigest,
    lifetime,
    ...transition,
    digest: state.digest,
    constraintDigest: constraint,
    storedDigest: storedDigest(boxes),
    size: open.context.size,
    kept: toRanges(fates.filter(isUnchanged).map(({ id }) => id)),
    fates: fates.filter((fate) => !isUnchanged(fate)),
    added: entries
      .filter(({ item }) => item.id >= begun.nextItemId || item.handle?.sequence === sequence)
      .map(describeEntry),
  };
  const swap: Swap = {
    expected: source ? { digest: source.digest || undefined, sequence: priorSequence } : 'anything',
    ...transition,
    state: { revision, outbox: packOutbox(commit, key), ...state },
    boxes,
    lifetimeMs,
  };
  return { swap, constraint, open };
}
