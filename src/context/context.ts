import { sha256 } from '../core/digest.js';
import { addTo } from '../core/lists.js';
import { exchangeOf, messagesOf, visibleLabels, type Entry, type Item } from './item.js';

export interface Size {
  messages: number;
  tokens: number;
  items: number;
  bytes: number;
}

export const emptySize = (): Size => ({ messages: 0, tokens: 0, items: 0, bytes: 0 });

export function resize(size: Size, entries: Iterable<Entry>, sign: 1 | -1): Size {
  for (const { item, bytes } of entries) {
    size.messages += sign * messagesOf(item);
    size.tokens += sign * item.tokens;
    size.items += sign;
    size.bytes += sign * bytes;
  }
  return size;
}

/** A running digest over items in id order, so that an append hashes only what it adds. */
export function extendDigest(digest: string, entries: Iterable<Entry>): string {
  for (const entry of entries)
    digest = sha256(`{"item":"${entry.digest}","prev":"${digest}","schema":"phaselock.items.v1"}`);
  return digest;
}

export const NO_ITEMS = sha256('{"schema":"phaselock.items.v1"}');

/** An assistant turn with its results, or any other item alone. It is kept, evicted or dropped whole. */
export type Exchange = readonly [Entry, ...Entry[]];

export const isAnswered = (exchange: Exchange): boolean => exchange.length > (exchange[0].item.calls?.length ?? 0);

/** The decrypted items of one context, indexed so that an append costs what it adds. */
export class Context {
  readonly size = emptySize();
  /** No exchange expires before this time. The window keeps it, to spare most appends a search. */
  freshUntil = 0;
  readonly #entries = new Map<number, Entry>();
  readonly #exchanges = new Map<number, [Entry, ...Entry[]]>();
  readonly #turnsByCall = new Map<string, number>();
  readonly #requests = new Map<string, Entry[]>();
  readonly #labelCounts = new Map<string, number>();

  constructor(entries: Iterable<Entry> = []) {
    this.add(entries);
  }

  /** In id order. */
  entries(): IterableIterator<Entry> {
    return this.#entries.values();
  }

  /** Oldest first. */
  exchanges(): IterableIterator<Exchange> {
    return this.#exchanges.values();
  }

  exchangeWithCall(callId: string): Exchange | undefined {
    return this.#exchanges.get(this.#turnsByCall.get(callId) ?? 0);
  }

  /** The items that a request added, if any is still here. */
  itemsOfRequest(request: string): readonly Entry[] | undefined {
    return this.#requests.get(request);
  }

  /** The labels of everything in the model's lane. */
  visibleLabels(): string[] {
    return [...this.#labelCounts].filter(([, count]) => count > 0).map(([label]) => label);
  }

  #countLabels(item: Item, sign: 1 | -1): void {
    for (const label of visibleLabels(item)) this.#labelCounts.set(label, (this.#labelCounts.get(label) ?? 0) + sign);
  }

  add(entries: Iterable<Entry>): void {
    for (const entry of entries) {
      const { item } = entry;
      this.#entries.set(item.id, entry);
      resize(this.size, [entry], 1);
      this.#countLabels(item, 1);
      const exchange = this.#exchanges.get(exchangeOf(item));
      if (exchange) exchange.push(entry);
      else this.#exchanges.set(item.id, [entry]);
      for (const call of item.calls ?? []) this.#turnsByCall.set(call.id, item.id);
      if (item.request) addTo(this.#requests, item.request.id, entry);
    }
  }

  /** Takes out entries that make up whole exchanges. */
  remove(entries: readonly Entry[]): void {
    resize(this.size, entries, -1);
    for (const { item } of entries) {
      this.#entries.delete(item.id);
      this.#exchanges.delete(item.id);
      this.#countLabels(item, -1);
      for (const call of item.calls ?? []) this.#turnsByCall.delete(call.id);
      if (item.request && this.#requests.get(item.request.id)?.at(-1)?.item === item)
        this.#requests.delete(item.request.id);
    }
  }
}
