import { canonicalJson, sha256 } from '../core/digest.js';
import { fail } from '../core/errors.js';
import { signJws, verifyJws, type JwsKind } from '../core/jws.js';
import type { KeyRing } from '../core/keys.js';
import type { Event, EventType } from './events.js';

export const EVENT: JwsKind = { type: 'phaselock-event+jws', purpose: 'broker-signing', invalid: 'RECEIPT_INVALID' };

declare const verified: unique symbol;

export interface Receipt<Type extends EventType = EventType> {
  readonly event: Event<Type>;
  /** What the next event's `prev` is. */
  readonly digest: string;
  readonly jws: string;
}

export type VerifiedReceipt<Type extends EventType = EventType> = Receipt<Type> & { readonly [verified]: true };

export function signEvent<Type extends EventType>(event: Event<Type>, keys: KeyRing): Receipt<Type> {
  const payload = canonicalJson(event);
  return { event, digest: sha256(payload), jws: signJws(EVENT, payload, keys) };
}

/** Checks the broker's signature and, if any are given, that the event is of one of the types. Not its place in a chain. */
export function verifyReceipt<Type extends EventType>(
  jws: string,
  keys: KeyRing,
  ...types: Type[]
): VerifiedReceipt<Type> {
  const { payload } = verifyJws(EVENT, jws, keys);
  const event = JSON.parse(payload) as Event<Type>;
  if (types.length > 0 && !types.includes(event.type)) {
    fail('RECEIPT_INVALID', `the receipt is for ${event.type}, not for ${types.join(' or ')}`);
  }
  return { event, digest: sha256(payload), jws } as VerifiedReceipt<Type>;
}
