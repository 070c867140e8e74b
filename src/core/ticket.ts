import { LRUCache } from 'lru-cache';
import { canonicalJson } from './digest.js';
import { fail } from './errors.js';
import { signJws, verifyJws, type JwsKind } from './jws.js';
import type { KeyRing } from './keys.js';

const TICKET: JwsKind = { type: 'phaselock-ticket+jws', purpose: 'broker-signing', invalid: 'TICKET_INVALID' };

/** The broker's statement that this agent may work on this task. */
export interface Ticket {
  readonly tenant: string;
  readonly task: string;
  readonly session: string;
  readonly principal: string;
  readonly agent: string;
  readonly expiresAt: number;
}

declare const verified: unique symbol;
export type VerifiedTicket = Ticket & { readonly [verified]: true };

export const signTicket = (ticket: Ticket, keys: KeyRing): string => signJws(TICKET, canonicalJson(ticket), keys);

/** Checks a ticket's signature and that it is this agent's. Expiry is left to the broker, whose clock decides. */
export class TicketVerifier {
  readonly #known = new LRUCache<string, { ticket: VerifiedTicket; keyId: string }>({ max: 20_000 });

  constructor(private readonly keys: KeyRing) {}

  verify(jws: string, agent: string): VerifiedTicket {
    if (!jws) fail('TICKET_INVALID', 'the call has no ticket: send it as the metadata phaselock-ticket');
    let known = this.#known.get(jws);
    if (!known || !this.keys.find(TICKET.purpose, known.keyId)) {
      const { payload, keyId } = verifyJws(TICKET, jws, this.keys);
      known = { ticket: JSON.parse(payload) as VerifiedTicket, keyId };
      this.#known.set(jws, known);
    }
    if (known.ticket.agent !== agent) fail('IDENTITY_DENIED', `the ticket was not issued to ${agent}`);
    return known.ticket;
  }
}
