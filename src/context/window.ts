// Keeps a context within its limits (R7, P7).
import { fail } from '../core/errors.js';
import { LANE_OF } from '../core/source-kinds.js';
import { emptySize, resize, type Context, type Exchange, type Size } from './context.js';
import type { ItemMaker } from './draft.js';
import { exchangeOf, fieldValue, toEntry, type Entry, type Field, type Item } from './item.js';
import { isDemotable, type Rules } from './rules.js';

/** Bytes come first, so that they are what a refusal names. */
const MEASURES = ['bytes', 'items', 'messages', 'tokens'] as const;

/** An exchange expires with its first member to do so (L15). What is pinned does not. */
export function expiryOf(exchange: Iterable<Entry>, { policy }: Rules): number {
  let expiry = Infinity;
  for (const { item } of exchange) {
    if (!item.pinned) expiry = Math.min(expiry, item.createdAt + policy.laneLifetimes[LANE_OF[item.kind]]);
  }
  return expiry;
}

export interface Eviction {
  readonly expired: Entry[];
  readonly evicted: Entry[];
  /** New items that keep the demotable fields of the evicted ones. */
  readonly retained: Entry[];
  /** Of the context once all is applied. */
  readonly size: Size;
  readonly freshUntil: number;
}

const valueKey = (item: Item, field: Field): string =>
  JSON.stringify([field.label, field.source, field.sealed?.fingerprint ?? fieldValue(item, field)]);

/**
 * Works out what must leave for `added` to fit: whatever has expired, then the oldest exchanges. It evicts to well under
 * the limit that was passed, so that the conversation's start, and with it a provider's prompt cache, changes seldom.
 */
export function makeRoom(context: Context, added: readonly Entry[], maker: ItemMaker): Eviction {
  const { rules, origin } = maker;
  const size = resize({ ...context.size }, added, 1);
  const inUse = new Set(added.map(({ item }) => exchangeOf(item)));
  const expired = new Set<Exchange>();
  let { freshUntil } = context;
  if (origin.now >= freshUntil) {
    freshUntil = Infinity;
    for (const exchange of context.exchanges()) {
      const expiry = expiryOf(exchange, rules);
      if (origin.now >= expiry && !inUse.has(exchange[0].item.id)) expired.add(exchange);
      else freshUntil = Math.min(freshUntil, expiry);
    }
    for (const exchange of expired) resize(size, exchange, -1);
  }
  const eviction = { expired: [...expired].flat(), size, freshUntil: Math.min(freshUntil, expiryOf(added, rules)) };
  if (MEASURES.every((measure) => size[measure] <= rules.room[measure]))
    return { ...eviction, evicted: [], retained: [] };

  const candidates = [...context.exchanges()].filter(
    (exchange) => !expired.has(exchange) && !inUse.has(exchange[0].item.id),
  );
  return { ...eviction, ...evictOldest(candidates, size, maker) };
}

function evictOldest(
  candidates: readonly Exchange[],
  size: Size,
  maker: ItemMaker,
): Pick<Eviction, 'evicted' | 'retained'> {
  const { room, policy } = maker.rules;
  const goal = { ...room };
  for (const measure of MEASURES) {
    if (size[measure] > room[measure])
      goal[measure] = Math.floor((room[measure] * policy.context.evictToPercent) / 100);
  }
  const evicted: Entry[] = [];
  const retainedBefore = new Map<string, Entry>();
  for (const [entry] of candidates) {
    const [field] = entry.item.fields;
    if (field && entry.item.retainedFrom !== undefined) retainedBefore.set(valueKey(entry.item, field), entry);
  }
  const retained = new Map<string, Entry>();

  for (const exchange of candidates) {
    const { pinned, handle, retainedFrom } = exchange[0].item;
    if (pinned || handle || retainedFrom !== undefined) continue;
    const freed = resize(emptySize(), exchange, 1);
    if (!MEASURES.some((measure) => size[measure] > goal[measure] && freed[measure] > 0)) continue;
    evicted.push(...exchange);
    resize(size, exchange, -1);
    for (const { item } of exchange) {
      for (const field of item.fields.filter(({ label, source }) => isDemotable(policy, label, source))) {
        // The newest copy of a value is the one to keep, since it expires last.
        const key = valueKey(item, field);
        const older = retained.get(key) ?? retainedBefore.get(key);
        if (older) resize(size, [older], -1);
        if (older && !retained.delete(key)) evicted.push(older);
        const entry = retain(item, field, maker);
        retained.set(key, entry);
        resize(size, [entry], 1);
      }
    }
  }

  const over = MEASURES.find((measure) => size[measure] > room[measure]);
  if (over) {
    const need = `${size[over]} ${over}, and the policy leaves room for ${room[over]}`;
    fail('CONTEXT_FULL', `what is pinned and the new exchange need ${need}`);
  }
  return { evicted, retained: [...retained.values()] };
}

function retain(item: Item, field: Field, maker: ItemMaker): Entry {
  const { id, kind, source, createdAt, provenance } = item;
  const text = item.text.slice(field.start, field.end);
  const fields = [{ ...field, start: 0, end: text.length }];
  return toEntry(
    maker.complete({ kind, source, createdAt, provenance, text, fields, retainedFrom: id, request: undefined }),
  );
}
