import { z } from 'zod';
import { canonicalJson, DIGEST_PATTERN, sha256 } from '../core/digest.js';
import { LANE_OF, SOURCE_KINDS, type Lane } from '../core/source-kinds.js';
import type { AddedItem } from '../evidence/statements.js';

const count = z.int().nonnegative();
const digest = z.string().regex(DIGEST_PATTERN);

/** A labelled stretch of an item's text, with a fate of its own. */
const fieldSchema = z.strictObject({
  label: z.string(),
  start: count,
  end: count,
  /** Whose word the value is. Only a source that the policy names for the label can make a grant of it. */
  source: z.string(),
  /** The stretch is a whole JSON value, quotes included. */
  json: z.literal(true).optional(),
  /** The value was sealed on the way in, and the stretch is only a placeholder. */
  sealed: z.strictObject({ value: z.string(), fingerprint: z.string() }).optional(),
});

/** A change to this schema needs a new id, and code that opens the old one. */
export const itemSchema = z.strictObject({
  schema: z.literal('phaselock.item.v1'),
  id: count,
  kind: z.enum(SOURCE_KINDS),
  source: z.string(),
  labels: z.array(z.string()),
  /** Labels of what it may quote or paraphrase. It is dropped unless an edge keeps them all. */
  inherited: z.array(z.string()),
  createdAt: count,
  provenance: digest,
  /** Makes the item's digest useless for confirming a guess at its content. */
  salt: z.string(),
  /** The request that added it, so that a repeat adds nothing. */
  request: z.strictObject({ id: z.string(), content: z.string() }).optional(),
  pinned: z.literal(true).optional(),
  tokens: count,

  text: z.string(),
  fields: z.array(fieldSchema),
  attachments: z.array(z.strictObject({ mediaType: z.string(), name: z.string(), base64: z.string() })).optional(),
  calls: z.array(z.strictObject({ id: z.string(), name: z.string(), argumentsJson: z.string() })).optional(),
  providerState: z.string().optional(),
  answers: z
    .strictObject({
      turn: count,
      call: z.string(),
      isError: z.boolean(),
      /** For the result of an operation. */
      reply: z
        .strictObject({ epoch: count, status: count, headers: z.array(z.tuple([z.string(), z.string()])) })
        .optional(),
    })
    .optional(),
  /** Stands for a demoted value (T20). It names the grant: handles themselves are never stored. */
  handle: z
    .strictObject({
      grant: z.string(),
      rule: z.string(),
      audience: z.string(),
      sequence: count,
      tokenDigest: digest,
      leaseExpiresAt: count,
      receipt: digest,
    })
    .optional(),
  /** It only keeps fields of this evicted item, out of the model's sight. */
  retainedFrom: count.optional(),
});

export type Item = Readonly<z.infer<typeof itemSchema>>;
export type Field = Readonly<z.infer<typeof fieldSchema>>;

/** The source of what no policy can name: an error's text, a stray match, a value that an edge has cut into. */
export const UNTRUSTED_SOURCE = '';

/** An item with what is worked out from it once. */
export interface Entry {
  readonly item: Item;
  /** What is encrypted, and what the digest covers. */
  readonly json: string;
  readonly digest: string;
  readonly bytes: number;
}

export function toEntry(item: Item, json = canonicalJson(item)): Entry {
  return { item, json, digest: sha256(json), bytes: Buffer.byteLength(json) };
}

export const byId = (a: Entry, b: Entry): number => a.item.id - b.item.id;

export const laneOf = (item: Pick<Item, 'kind' | 'retainedFrom'>): Lane =>
  item.retainedFrom === undefined ? LANE_OF[item.kind] : 'tool_working';

/** The id of the item that leads this one's exchange. */
export const exchangeOf = (item: Item): number => item.answers?.turn ?? item.id;

/** A turn is counted with the results that it will have, so that a turn which fits can always be answered. */
export const messagesOf = (item: Item): number =>
  laneOf(item) === 'user_visible' && !item.answers ? 1 + (item.calls?.length ?? 0) : 0;

export function fieldValue({ text }: Pick<Item, 'text'>, { start, end, json }: Field): string {
  const source = text.slice(start, end);
  return json && source.startsWith('"') ? (JSON.parse(source) as string) : source;
}

/** The labels of all that the model can read in the item. */
export function visibleLabels(item: Item): string[] {
  if (laneOf(item) !== 'user_visible') return [];
  const readable = item.fields.filter((field) => !field.sealed);
  return [item.kind, ...item.labels, ...item.inherited, ...readable.map((field) => field.label)];
}

export function describeEntry({ item, digest }: Entry): AddedItem {
  const labels = new Set([...item.labels, ...item.inherited, ...item.fields.map((field) => field.label)]);
  return { id: item.id, kind: item.kind, labels: [...labels], digest, retainedFrom: item.retainedFrom };
}
