// From a begun lease to the store's compare-and-swap (T18 to T24).
import { Context, extendDigest, NO_ITEMS } from '../../context/context.js';
import { describeEntry } from '../../context/item.js';
import { SWAP_REJECTIONS } from '../../context/store/store.js';
import { ItemCipher, storedDigest, storeKey, writeHeader, type Header } from '../../context/stored.js';
import { bindHandles, type Demotion } from '../../context/transition/demotions.js';
import { fail } from '../../core/errors.js';
import { sealer } from '../../core/seal.js';
import type { Event } from '../../evidence/events.js';
import { packOutbox } from '../../evidence/outbox.js';
import type { VerifiedReceipt } from '../../evidence/receipt.js';
import { constraintDigest, toRanges, type CommitStatement } from '../../evidence/statements.js';
import type { Standing } from '../authority.js';
import type { Work } from '../parts.js';
import type { OpenContext } from '../sessions.js';
import { idsOf, lifetimes } from '../writing.js';
import type { Plan } from './planning.js';
import type { Target } from './settling.js';
import { checkLease, hasEnded, readStep, type Ending } from './steps.js';

export interface Swapped {
  readonly outbox: string;
  /** The new context, for the cache once the transition has passed. */
  readonly open: OpenContext;
}

/** The lease must be for the very transition that was planned (T6, T11 to T15). */
function checkBegun(event: Event<'transition.begun'>, { task }: Standing, { to, rules, source }: Plan): void {
  checkLease(event, ['after_authorization']);
  const forTask = event.tenant === task.tenant && event.task === task.task && event.principal === task.principal;
  const forEdge = event.from === task.phase && event.to === to && event.reset === !source;
  if (!forTask || !forEdge || event.nextPolicy !== rules.policy.digest)
    fail('BINDING_MISMATCH', 'the lease is for another transition');
  if (!source) return;
  if (event.revision !== source.header.revision || event.head !== source.digest) {
    fail('REVISION_CONFLICT', 'the context was written to after the token was issued');
  }
  const last = source.header.transition;
  if (last && (event.lease.sequence <= last.sequence || event.lease.tokenDigest === last.tokenDigest)) {
    fail('SEQUENCE_STALE', 'the context has seen this transition or a later one');
  }
}

/** T19. */
function checkGrants({ grants }: Event<'transition.prepared'>, demotions: readonly Demotion[]): void {
  const bound = ({ grant, sourceDigest }: Demotion, index: number) =>
    grants[index]?.name === grant && grants[index].sourceDigest === sourceDigest;
  if (grants.length !== demotions.length || !demotions.every(bound)) {
    fail('BINDING_MISMATCH', 'the pending grants are not those of the demoted values');
  }
}

export async function prepareAndSwap(
  work: Work,
  standing: Standing,
  plan: Plan,
  begun: VerifiedReceipt<'transition.begun'>,
  target: Target,
): Promise<Swapped | Ending> {
  checkBegun(begun.event, standing, plan);
  const { authority } = work;
  const { source, rules } = plan;
  const { lease, session, revision: expectedRevision } = begun.event;
  const { sequence, tokenDigest, expiresAt: leaseExpiresAt } = lease;
  const transition = { sequence, tokenDigest, leaseExpiresAt };
  const {
    entries: projected = [],
    demotions = [],
    fates = [],
    nextItemId = begun.event.nextItemId,
  } = source?.projection ?? {};
  const entries = bindHandles(projected, { ...transition, receipt: begun.digest });
  const outputDigest = extendDigest(NO_ITEMS, entries);
  const priorSequence = source?.header.transition?.sequence ?? 0;

  const seal = sealer(work.trusted, session);
  const { step, nextContextKey: key } = await authority.ask('prepare', {
    tokenDigest,
    outputDigest,
    priorSequence,
    demotions: demotions.map(({ value, ...rest }) => ({
      ...rest,
      sealed: 'sealed' in value ? value.sealed : seal(value.plain),
    })),
  });
  const prepared = readStep(authority, step, tokenDigest);
  if (hasEnded(prepared)) return prepared;
  if (prepared.event.type !== 'transition.prepared')
    fail('TRANSITION_INTERRUPTED', 'another sidecar has taken the attempt on');
  // Lua cannot check a signature, so the lease is checked here, just before the store is asked (T22).
  const stages = demotions.flatMap(({ itemId }) => [`before_demote:${itemId}`, `after_demote:${itemId}`]);
  checkLease(prepared.event, [...stages, 'before_cas'], lease);
  checkGrants(prepared.event, demotions);
  const constraint = constraintDigest({ session, expectedRevision, priorSequence, outputDigest, ...transition });
  if (prepared.event.constraintDigest !== constraint) {
    // The one honest cause: during a reset, a write that raced its token was recorded.
    fail(source ? 'BINDING_MISMATCH' : 'TOKEN_STALE', 'the broker prepared the commit on other terms');
  }
  target.reach?.('prepared');

  const header: Header = {
    schema: 'phaselock.context.v1',
    scope: target.scope,
    epoch: begun.event.epoch + 1,
    phase: plan.to,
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
  const state = writeHeader(header);
  const open = {
    context: new Context(entries),
    key,
    cipher: new ItemCipher(key),
    header,
    digest: state.digest,
    handles: new Map(),
  };
  const items = await open.cipher.encrypt(entries);
  const { lifetime, lifetimeMs } = lifetimes(standing, rules, source ? undefined : true);
  const unchanged = ({ fate, cause, fields = [] }: (typeof fates)[number]) =>
    fate === 'keep' && !cause && fields.every((field) => field.fate === 'keep');
  const commit: CommitStatement = {
    schema: 'phaselock.commit.v1',
    scope: header.scope,
    epoch: header.epoch,
    revision: header.revision,
    nextItemId,
    outputDigest,
    lifetime,
    ...transition,
    digest: state.digest,
    constraintDigest: constraint,
    storedDigest: storedDigest(items),
    size: open.context.size,
    kept: toRanges(fates.filter(unchanged).map(({ id }) => id)),
    fates: fates.filter((fate) => !unchanged(fate)),
    added: entries
      .filter(({ item }) => item.id >= begun.event.nextItemId || item.handle?.sequence === sequence)
      .map(describeEntry),
  };
  const outbox = packOutbox(commit, key);
  const outcome = await work.store.swap(storeKey(target.scope), {
    expected: source ? { digest: source.digest || undefined, sequence: priorSequence } : 'anything',
    ...transition,
    state: { ...state, revision: header.revision, outbox },
    items,
    lifetimeMs,
  });
  if (outcome !== 'COMMITTED') {
    fail(SWAP_REJECTIONS.includes(outcome) ? outcome : 'INTERNAL', `the store refused the commit with ${outcome}`);
  }
  return { outbox, open };
}
