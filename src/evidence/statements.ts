// What a sidecar states about a context. The broker checks a statement's shape, and copies it into an event.
import { z } from 'zod';
import { DIGEST_PATTERN, digestOf } from '../core/digest.js';
import { LANES, SOURCE_KINDS } from '../core/source-kinds.js';

const digest = z.string().regex(DIGEST_PATTERN);
const count = z.int().nonnegative();
const name = z.string().regex(/^[\w.-]{1,96}$/);
/** Inclusive runs of item ids, in order. */
const idRanges = z.array(z.tuple([count, count]));

const addedItem = z.strictObject({
  id: count,
  kind: z.enum(SOURCE_KINDS),
  /** Its own labels, those of its fields and those that it inherited. */
  labels: z.array(name),
  /** Salted. */
  digest,
  /** Set if it only keeps the demotable fields of this evicted item. */
  retainedFrom: count.optional(),
});

const head = {
  revision: count,
  digest,
  nextItemId: count,
  size: z.strictObject({ messages: count, tokens: count, items: count, bytes: count }),
  /** Set if the write starts the context's lifetime again. */
  lifetime: count.optional(),
};

export const writeStatement = z.compile(
  z.strictObject({
    schema: z.literal('phaselock.write.v1'),
    /** 128 random bits. */
    operationId: name,
    scope: digest,
    epoch: count,
    /** The digest of the revision before; empty for the first. */
    previous: digest.or(z.literal('')),
    ...head,
    added: z.array(addedItem),
    expired: idRanges,
    evicted: idRanges,
    /** Set if the write appends a call's result. */
    reservation: name.optional(),
  }),
);

const fate = z.enum(['keep', 'remove', 'tombstone', 'demote']);

const itemFate = z.strictObject({
  id: count,
  fate,
  /** Why it is not kept as it was. */
  cause: z.enum(['label', 'inherited', 'exchange', 'unanswered', 'copy', 'expired', 'window', 'grant']).optional(),
  label: name.optional(),
  grant: name.optional(),
  fields: z.array(z.strictObject({ label: name, fate, grant: name.optional() })).optional(),
});

export const commitStatement = z.compile(
  z.strictObject({
    schema: z.literal('phaselock.commit.v1'),
    scope: digest,
    epoch: count,
    sequence: count,
    tokenDigest: digest,
    leaseExpiresAt: count,
    outputDigest: digest,
    constraintDigest: digest,
    /** Of the encrypted items, so that a sidecar without the key can do the readback. */
    storedDigest: digest,
    ...head,
    /** Items that cross unchanged. */
    kept: idRanges,
    /** Every other item of the old context. Empty for a reset, which reads nothing and keeps nothing. */
    fates: z.array(itemFate),
    added: z.array(addedItem),
  }),
);

const DISPOSITIONS = [
  'EXPORTED_TEXT',
  'EXPORTED_HANDLE',
  'HANDLE_INACTIVE',
  'HELD_OUT_OF_MODEL',
  'AWAITING_RESULTS',
  'PRUNED_EXPIRED',
] as const;

const disposition = z.strictObject({ state: z.enum(DISPOSITIONS), lane: z.enum(LANES), ids: idRanges });

export const exportStatement = z.compile(
  z.strictObject({
    schema: z.literal('phaselock.export.v1'),
    epoch: count,
    revision: count,
    /** The context's digest, which covers its whole population; empty at revision 0. */
    digest: digest.or(z.literal('')),
    population: count,
    /** Of the exported items' digests, in the order exported. */
    modelItemsDigest: digest,
    /** All items but the live handle items, whose disposition the broker decides. */
    dispositions: z.array(disposition),
    handleItems: z.array(z.strictObject({ id: count, grant: name, audience: name })),
  }),
);

export type IdRanges = z.infer<typeof idRanges>;
export type AddedItem = z.infer<typeof addedItem>;
export type ItemFate = z.infer<typeof itemFate>;
export type Disposition = z.infer<typeof disposition>;
export type WriteStatement = z.infer<typeof writeStatement>;
export type CommitStatement = z.infer<typeof commitStatement>;
export type ExportStatement = z.infer<typeof exportStatement>;

export function toRanges(ids: Iterable<number>): IdRanges {
  const ranges: IdRanges = [];
  for (const id of [...ids].sort((a, b) => a - b)) {
    const last = ranges.at(-1);
    if (last?.[1] === id - 1) last[1] = id;
    else ranges.push([id, id]);
  }
  return ranges;
}

export function fromRanges(ranges: IdRanges): number[] {
  const ids: number[] = [];
  for (const [first, last] of ranges) for (let id = first; id <= last; id++) ids.push(id);
  return ids;
}

export const countRanges = (ranges: IdRanges): number =>
  ranges.reduce((total, [first, last]) => total + last - first + 1, 0);

/** What a transition's compare-and-swap is bound to (T21). The sidecar and the broker each work it out. */
export const constraintDigest = (constraint: {
  session: string;
  expectedRevision: number;
  priorSequence: number;
  sequence: number;
  tokenDigest: string;
  leaseExpiresAt: number;
  outputDigest: string;
}): string => digestOf({ schema: 'phaselock.cas.v1', ...constraint });

export const scopeDigest = ({ tenant, task, session }: { tenant: string; task: string; session: string }): string =>
  digestOf({ schema: 'phaselock.scope.v1', tenant, task, session });
