// What ties the tasks' chains together: a chain of checkpoints for each tenant, and the seal that ends an export.
import { z } from 'zod';
import { canonicalJson, sha256 } from '../core/digest.js';
import { signJws, unverifiedPayload, type JwsKind } from '../core/jws.js';
import type { KeyRing } from '../core/keys.js';

const brokerSigned = (type: string): JwsKind => ({ type, purpose: 'broker-signing', invalid: 'RECEIPT_INVALID' });
export const CHECKPOINT = brokerSigned('phaselock-checkpoint+jws');
export const SEAL = brokerSigned('phaselock-seal+jws');

const count = z.int().nonnegative();
/** A Date can show it. */
const time = count.max(8.64e15);
/** `digest` is that of the event `seq`. */
const chainEnd = z.object({ task: z.string(), session: z.string(), seq: count, digest: z.string() });

export const checkpointSchema = z.object({
  schema: z.literal('phaselock.checkpoint.v1'),
  tenant: z.string(),
  /** From 1. */
  number: z.int().positive(),
  /** The digest of the payload of the checkpoint before; empty for the first. */
  prev: z.string(),
  time,
  /** When the database was last restored from a backup, or 0. */
  restoredAt: time,
  /** The chains that have grown, by session. Events `from` to `seq` are newly covered. */
  chains: z.array(chainEnd.extend({ from: z.int().positive() })),
});

const sealed = { schema: z.literal('phaselock.seal.v1'), tenant: z.string(), time };

/** All that was acknowledged before `time` lies at or before the checkpoint, or the event, that it names. */
export const sealSchema = z.union([
  z.object({ ...sealed, checkpoint: count, digest: z.string(), restoredAt: time, archived: count }),
  z.object({ ...sealed, chain: chainEnd }),
]);

export type Checkpoint = z.infer<typeof checkpointSchema>;
export type CoveredChain = Checkpoint['chains'][number];
export type Seal = z.infer<typeof sealSchema>;

export function signCheckpoint(checkpoint: Checkpoint, keys: KeyRing): { jws: string; digest: string } {
  const payload = canonicalJson(checkpoint);
  return { jws: signJws(CHECKPOINT, payload, keys), digest: sha256(payload) };
}

export const signSeal = (seal: Seal, keys: KeyRing): string => signJws(SEAL, canonicalJson(seal), keys);

/** For finding one's place in evidence. Only the verifier says whether it is true. */
export const peekCheckpoint = (jws: string): Checkpoint => checkpointSchema.parse(JSON.parse(unverifiedPayload(jws)));
export const peekSeal = (jws: string): Seal => sealSchema.parse(JSON.parse(unverifiedPayload(jws)));
