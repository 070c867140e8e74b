// Keeps a context within its limits (R7, P7).
import { fail } from '../core/errors.js';
import { LANE_OF } from '../core/source-kinds.js';
import { emptySize, resize, type Context, type Exchange, type Size } from './context.js';
import type { ItemMaker } from './draft.js';
import { byId, exchangeOf, fieldValue, UNTRUSTED_SOURCE, type Entry, type Field, type Item } from './item.js';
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
  /** New items that keep the demotable and the declared fields of the evicted ones. */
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
      const expiresAt = expiryOf(exchange, rules);
      if (origin.now >= expiresAt && !inUse.has(exchange[0].item.id)) expired.add(exchange);
      else freshUntil = Math.min(freshUntil, expiresAt);
    }
    for (const exchange of expired) resize(size, exchange, -1);
  }
  const expiry = { expired: [...expired].flat(), size, freshUntil: Math.min(freshUntil, expiryOf(added, rules)) };
  if (MEASURES.every((measure) => size[measure] <= rules.room[measure]))
    return { evicted: [], retained: [], ...expiry };

  const candidates = [...context.exchanges()].filter(
    (exchange) => !expired.has(exchange) && !inUse.has(exchange[0].item.id),
  );
  const { evicted, retained } = evictOldest(candidates, size, maker);
  return { evicted, retained, ...expiry };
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
    if (field && isPayload(entry.item)) retainedBefore.set(valueKey(entry.item, field), entry);
  }
  const retained = new Map<string, Entry>();
  const watched: Entry[] = [];

  for (const exchange of candidates) {
    const [{ item: first }] = exchange;
    if (first.pinned || first.handle || isPayload(first)) continue;
    const freed = resize(emptySize(), exchange, 1);
    if (!MEASURES.some((measure) => size[measure] > goal[measure] && freed[measure] > 0)) continue;
    evicted.push(...exchange);
    resize(size, exchange, -1);
    for (const { item } of first.retainedFrom === undefined ? exchange : []) {
      // No detector would know these values again, so the search for copies needs them. They take only spare room.
      const declared = item.fields.filter(({ json, label, source }) => json && !isDemotable(policy, label, source));
      if (declared.length > 0)
        watched.push(
          retain(
            item,
            declared.map((field) => ({ ...field, source: UNTRUSTED_SOURCE })),
            maker,
          ),
        );
      for (const field of item.fields.filter(({ label, source }) => isDemotable(policy, label, source))) {
        // The newest copy of a value is the one to keep, since it expires last.
        const key = valueKey(item, field);
        const older = retained.get(key) ?? retainedBefore.get(key);
        if (older) resize(size, [older], -1);
        if (older && !retained.delete(key)) evicted.push(older);
        const entry = retain(item, [field], maker);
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
  const kept = [...retained.values()];
  for (const entry of watched) {
    if (size.items >= room.items || size.bytes + entry.bytes > room.bytes) continue;
    kept.push(entry);
    resize(size, [entry], 1);
  }
  return { evicted, retained: kept.sort(byId) };
}

/** Whether the item keeps a value that can still become a grant. The window never takes such an item. */
const isPayload = ({ retainedFrom, fields }: Item): boolean =>
  retainedFrom !== undefined && fields[0]?.source !== UNTRUSTED_SOURCE;

function retain(item: Item, wanted: readonly Field[], maker: ItemMaker): Entry {
  const { id, kind, source, createdAt, provenance } = item;
  let text = '';
  const fields: Field[] = [];
  for (const field of wanted) {
    // Only fields that lie inside others can add up to more than the item had.
    if (text.length + field.end - field.start > item.text.length) continue;
    fields.push({ ...field, start: text.length, end: text.length + field.end - field.start });
    text += item.text.slice(field.start, field.end);
  }
  return maker.make({ kind, source, createdAt, provenance, text, fields, retainedFrom: id, request: undefined });
}
