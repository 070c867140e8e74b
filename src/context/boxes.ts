// Items as a store holds them. Encrypting and storing cost far more by the piece than by the byte, so the items of one write
// share boxes. A box is their JSON, a line each, encrypted under the id of the first item that it ever held.
import { createHash } from 'node:crypto';
import { decrypt, deriveKey, encrypt } from '../core/cipher.js';
import { digestOf } from '../core/digest.js';
import { pacer } from '../core/steps.js';
import { itemSchema, toEntry, type Entry, type Item } from './item.js';
import { contentBytes } from './render.js';
import { assertKindAllowed, type Rules } from './rules.js';
import type { StoredBox } from './store/store.js';
import { corrupt, parseStored } from './stored.js';

/** A box holds no more, unless one item alone is larger. It bounds what an eviction must encrypt again. */
const BOX_BYTES = 32 * 1024;

interface Box {
  readonly id: number;
  readonly entries: Set<Entry>;
}

/** The boxes of one epoch of one context. */
export class Boxes {
  readonly #key: Buffer;
  readonly #boxOf = new Map<Entry, Box>();

  constructor(contextKey: Buffer) {
    this.#key = deriveKey(contextKey, 'items');
  }

  /** What a write changes in the store. A box that loses some of its items is written again, so nothing of them stays. */
  async pack(
    added: readonly Entry[],
    leaving: Iterable<Entry> = [],
  ): Promise<{ boxes: StoredBox[]; emptied: number[] }> {
    const changed = this.takeOut(leaving);
    let box: Box | undefined;
    let room = 0;
    for (const entry of added) {
      if (!box || entry.bytes > room) {
        changed.add((box = { id: entry.item.id, entries: new Set() }));
        room = BOX_BYTES;
      }
      room -= entry.bytes;
      this.#put(entry, box);
    }

    const pace = pacer();
    const boxes: StoredBox[] = [];
    const emptied = [...changed].filter(({ entries }) => entries.size === 0).map(({ id }) => id);
    for (const { id, entries } of changed) {
      if (entries.size === 0) continue;
      const lines = [...entries].map(({ json }) => json).join('\n');
      boxes.push({ id, box: encrypt(this.#key, lines, String(id)) });
      await pace(lines.length);
    }
    return { boxes, emptied };
  }

  /** With `rules`, it also checks each item against the phase and the size limit (L14, L16). */
  async unpack(stored: readonly StoredBox[], rules?: Rules): Promise<Entry[]> {
    const pace = pacer();
    const entries: Entry[] = [];
    for (const { id, box: encrypted } of stored) {
      const lines = (decrypt(this.#key, encrypted, String(id)) ?? corrupt(`box ${id} cannot be decrypted`)).toString();
      const box: Box = { id, entries: new Set() };
      for (const json of lines.split('\n')) {
        const item = parseStored(itemSchema, json, `an item in box ${id}`);
        if (item.id < id || item.id <= (entries.at(-1)?.item.id ?? 0)) corrupt(`item ${item.id} is out of place`);
        checkItem(item, rules);
        const entry = toEntry(item, json);
        entries.push(entry);
        this.#put(entry, box);
        await pace(entry.bytes);
      }
    }
    return entries;
  }

  /** Notes that entries have left the context, and returns the boxes that held them. */
  takeOut(entries: Iterable<Entry>): Set<Box> {
    const changed = new Set<Box>();
    for (const entry of entries) {
      const box = this.#boxOf.get(entry);
      this.#boxOf.delete(entry);
      if (box?.entries.delete(entry)) changed.add(box);
    }
    return changed;
  }

  #put(entry: Entry, box: Box): void {
    box.entries.add(entry);
    this.#boxOf.set(entry, box);
  }
}

function checkItem(item: Item, rules: Rules | undefined): void {
  if ((item.kind === 'secret_broker_handle') !== (item.handle !== undefined && item.text === '')) {
    corrupt(`item ${item.id} has a payload that its lane does not allow`);
  }
  if (!rules) return;
  assertKindAllowed(rules, item.kind);
  if (contentBytes(item) > rules.policy.context.maxItemBytes) corrupt(`item ${item.id} is over the size limit`);
}

/** Covers the boxes byte for byte, so a readback needs no key (T29). */
export function storedDigest(boxes: readonly StoredBox[]): string {
  const hash = createHash('sha256');
  for (const { id, box } of boxes) hash.update(`${id}:${box.length}:`).update(box);
  return digestOf({ schema: 'phaselock.stored.v1', boxes: hash.digest('hex') });
}
