// A context as a store holds it: a header, whose digest the broker keeps as the head, and encrypted items.
import { createHash } from 'node:crypto';
import { setImmediate as yieldTurn } from 'node:timers/promises';
import { z } from 'zod';
import { decrypt, deriveKey, encrypt } from '../core/cipher.js';
import { canonicalJson, digestOf, sha256 } from '../core/digest.js';
import { fail, hasReason } from '../core/errors.js';
import { itemSchema, toEntry, type Entry } from './item.js';
import { contentBytes } from './render.js';
import { assertKindAllowed, type Rules } from './rules.js';
import type { StoredItem, StoredState } from './store/store.js';

const headerSchema = z.strictObject({
  schema: z.literal('phaselock.context.v1'),
  scope: z.string(),
  epoch: z.int(),
  phase: z.string(),
  revision: z.int(),
  policy: z.string(),
  tokenizer: z.string(),
  /** Of the write that made this revision. */
  operationId: z.string(),
  nextItemId: z.int(),
  /** The ids of all its items, as inclusive runs, and their running digest. */
  ids: z.array(z.tuple([z.int(), z.int()])),
  itemsDigest: z.string(),
  /** Whether it has had a user message since it was opened or reset. */
  hasRequest: z.boolean(),
  /** The last transition (T24). */
  transition: z.strictObject({ sequence: z.int(), tokenDigest: z.string(), leaseExpiresAt: z.int() }).optional(),
});

export type Header = Readonly<z.infer<typeof headerSchema>>;

export function writeHeader(header: Header): { header: string; digest: string } {
  const json = canonicalJson(header);
  return { header: json, digest: sha256(json) };
}

const corrupt = (what: string, cause?: unknown): never =>
  fail('CONTEXT_CORRUPT', `${what}; the orchestrator can reset the task`, cause);

/** What a store gives, or `otherwise` if that has the wrong shape. */
export const unlessCorrupt = <Found, Otherwise>(
  reading: Promise<Found>,
  otherwise: Otherwise,
): Promise<Found | Otherwise> =>
  reading.catch((error: unknown) => (hasReason(error, 'CONTEXT_CORRUPT') ? otherwise : Promise.reject(error)));

function parse<T>(schema: z.ZodType<T>, json: string, what: string): T {
  try {
    return schema.parse(JSON.parse(json));
  } catch {
    // The parser's own message would quote content.
    return corrupt(`${what} does not have the expected shape`);
  }
}

/** Checks that a header is whole and is this scope's. Only the broker's head shows that it is the right one. */
export function readHeader(state: StoredState, scope: string): Header {
  if (sha256(state.header) !== state.digest) corrupt("the context's header does not match its digest");
  const header = parse(headerSchema, state.header, "the context's header");
  if (header.scope !== scope)
    fail('CONTEXT_WRONG_SCOPE', "the store holds another task's context under this task's key");
  if (header.revision !== state.revision) corrupt("the context's revision does not match its header");
  return header;
}

/** Lets other requests run after each 128 KiB of work. */
export function pacer(): (bytes: number) => Promise<void> | undefined {
  let done = 0;
  return (bytes) => {
    done += bytes + 2048;
    if (done < 1 << 17) return undefined;
    done = 0;
    return yieldTurn();
  };
}

/** Encrypts and decrypts the items of one epoch of one context. */
export class ItemCipher {
  readonly #key: Buffer;

  constructor(contextKey: Buffer) {
    this.#key = deriveKey(contextKey, 'items');
  }

  async encrypt(entries: readonly Entry[]): Promise<StoredItem[]> {
    const pace = pacer();
    const items: StoredItem[] = [];
    for (const { item, json, bytes } of entries) {
      items.push({ id: item.id, box: encrypt(this.#key, json, String(item.id)) });
      await pace(bytes);
    }
    return items;
  }

  /** With `rules`, it also checks each item against the phase and the size limit (L14, L16). */
  async decrypt(items: readonly StoredItem[], rules?: Rules): Promise<Entry[]> {
    const pace = pacer();
    const entries: Entry[] = [];
    for (const { id, box } of items) {
      const json = (decrypt(this.#key, box, String(id)) ?? corrupt(`item ${id} cannot be decrypted`)).toString();
      const item = parse(itemSchema, json, `item ${id}`);
      if (item.id !== id || id <= (entries.at(-1)?.item.id ?? 0)) corrupt(`item ${id} is out of place`);
      if ((item.kind === 'secret_broker_handle') !== (item.handle !== undefined && item.text === '')) {
        corrupt(`item ${id} has a payload that its lane does not allow`);
      }
      if (rules) assertKindAllowed(rules, item.kind);
      if (rules && contentBytes(item) > rules.policy.context.maxItemBytes) corrupt(`item ${id} is over the size limit`);
      entries.push(toEntry(item, json));
      await pace(box.length);
    }
    return entries;
  }
}

/** Covers the encrypted items byte for byte, so a readback needs no key (T29). */
export function storedDigest(items: readonly StoredItem[]): string {
  const hash = createHash('sha256');
  for (const { id, box } of items) hash.update(`${id}:${box.length}:`).update(box);
  return digestOf({ schema: 'phaselock.stored.v1', boxes: hash.digest('hex') });
}

export const corruptPopulation = (): never => corrupt("the context's items do not match its header");

/** A store's key for a scope. */
export const storeKey = (scope: string): string => scope.slice('sha256:'.length);
