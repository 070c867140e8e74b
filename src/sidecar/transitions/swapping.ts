// From a begun lease to the store's compare-and-swap (T18 to T24).
import { extendDigest, NO_ITEMS } from '../../context/context.js';
import { SWAP_REJECTIONS } from '../../context/store/store.js';
import { storeKey } from '../../context/stored.js';
import { bindHandles, isUnbound, type Demotion } from '../../context/transition/demotions.js';
import { fail } from '../../core/errors.js';
import { meanwhile } from '../../core/meanwhile.js';
import { sealer } from '../../core/seal.js';
import type { Event } from '../../evidence/events.js';
import { keyProof } from '../../evidence/outbox.js';
import type { VerifiedReceipt } from '../../evidence/receipt.js';
import type * as Wire from '../../gen/phaselock/v1/authority.js';
import type { Standing } from '../authority.js';
import type { Work } from '../parts.js';
import { buildNextContext, type NextContext } from './next-context.js';
import type { Plan } from './planning.js';
import type { Target } from './settling.js';
import { checkLease, hasEnded, readStep, type Ending } from './steps.js';

/** An attempt whose token the broker has consumed. */
export interface Begun {
  readonly plan: Plan;
  readonly receipt: VerifiedReceipt<'transition.begun'>;
  readonly nextKey: Buffer;
  readonly groundwork: Promise<Groundwork>;
}

/** What Prepare takes that needs no lease, so that it can be worked out while the broker grants one. */
interface Groundwork {
  readonly sealed: Wire.Demotion[];
  /** The entries before the first new handle item, which no lease changes. */
  readonly leading: { readonly count: number; readonly digest: string };
}

export function layGroundwork({ trusted, authority }: Work, plan: Plan | undefined): Groundwork {
  const { entries = [], demotions = [] } = plan?.source?.projection ?? {};
  const seal = sealer(trusted, authority.session);
  const firstUnbound = entries.findIndex(isUnbound);
  const count = firstUnbound < 0 ? entries.length : firstUnbound;
  return {
    sealed: demotions.map(({ itemId, label, sourceDigest, value }) => ({
      itemId,
      label,
      sourceDigest,
      sealed: 'sealed' in value ? value.sealed : seal(value.plain),
    })),
    leading: { count, digest: extendDigest(NO_ITEMS, entries.slice(0, count)) },
  };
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
  { plan, receipt: begun, nextKey, groundwork }: Begun,
  target: Target,
): Promise<NextContext | Ending> {
  checkBegun(begun.event, standing, plan);
  const { authority } = work;
  const { source } = plan;
  const { lease } = begun.event;
  const { sequence, tokenDigest, expiresAt: leaseExpiresAt } = lease;
  const { entries: projected = [], demotions = [] } = source?.projection ?? {};
  const entries = bindHandles(projected, { sequence, tokenDigest, leaseExpiresAt, receipt: begun.digest });
  const { sealed, leading } = await groundwork;
  const outputDigest = extendDigest(leading.digest, entries.slice(leading.count));
  const priorSequence = source?.header.transition?.sequence ?? 0;

  const [{ step }, next] = await meanwhile(
    authority.ask('prepare', {
      tokenDigest,
      outputDigest,
      priorSequence,
      keyProof: keyProof(nextKey),
      demotions: sealed,
    }),
    () => buildNextContext(standing, plan, begun.event, nextKey, { entries, outputDigest, priorSequence }),
  );
  const prepared = readStep(authority, step, tokenDigest);
  if (hasEnded(prepared)) return prepared;
  if (prepared.event.type !== 'transition.prepared' || nextKey.length === 0)
    fail('TRANSITION_INTERRUPTED', 'another sidecar has taken the attempt on');
  // Lua cannot check a signature, so the lease is checked here, just before the store is asked (T22).
  const stages = demotions.flatMap(({ itemId }) => [`before_demote:${itemId}`, `after_demote:${itemId}`]);
  checkLease(prepared.event, [...stages, 'before_cas'], lease);
  checkGrants(prepared.event, demotions);
  if (prepared.event.constraintDigest !== next.constraint) {
    // The one honest cause: during a reset, a write that raced its token was recorded.
    fail(source ? 'BINDING_MISMATCH' : 'TOKEN_STALE', 'the broker prepared the commit on other terms');
  }
  target.reach?.('prepared');

  const outcome = await work.store.swap(storeKey(target.scope), next.swap);
  if (outcome !== 'COMMITTED') {
    fail(SWAP_REJECTIONS.includes(outcome) ? outcome : 'INTERNAL', `the store refused the commit with ${outcome}`);
  }
  return next;
}
