// A context as a store holds it: a header, whose digest the broker keeps as the head, and boxes of items.
import { z } from 'zod';
import { canonicalJson, sha256 } from '../core/digest.js';
import { fail, hasReason } from '../core/errors.js';
import type { StoredState } from './store/store.js';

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

export const corrupt = (what: string, cause?: unknown): never =>
  fail('CONTEXT_CORRUPT', `${what}; the orchestrator can reset the task`, cause);

/** What a store gives, or `otherwise` if that has the wrong shape. */
export const unlessCorrupt = <Found, Otherwise>(
  reading: Promise<Found>,
  otherwise: Otherwise,
): Promise<Found | Otherwise> =>
  reading.catch((error: unknown) => (hasReason(error, 'CONTEXT_CORRUPT') ? otherwise : Promise.reject(error)));

export function parseStored<T>(schema: z.ZodType<T>, json: string, what: string): T {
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
  const header = parseStored(headerSchema, state.header, "the context's header");
  if (header.scope !== scope)
    fail('CONTEXT_WRONG_SCOPE', "the store holds another task's context under this task's key");
  if (header.revision !== state.revision) corrupt("the context's revision does not match its header");
  return header;
}

export const corruptPopulation = (): never => corrupt("the context's items do not match its header");

/** A store's key for a scope. */
export const storeKey = (scope: string): string => scope.slice('sha256:'.length);
