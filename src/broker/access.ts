import { z } from 'zod';
import { fail, quote } from '../core/errors.js';
import { shortText } from '../core/request-fields.js';
import type { TicketVerifier } from '../core/ticket.js';
import type { Subject } from '../gen/phaselock/v1/authority.js';
import { idPattern, matchesId, type SpiffeId } from '../identity/spiffe-id.js';
import type { Call } from '../rpc/service.js';
import { unknownTask } from './tasks/snapshot.js';
import type { Access } from './tasks/tasks.js';

/** Identities that hold a role, each for some tenants. `*` stands for all tenants. */
export const roleHolders = z
  .array(z.strictObject({ id: idPattern, tenants: z.array(z.string().min(1)).min(1) }))
  .min(1);
export type RoleHolders = z.infer<typeof roleHolders>;

/** A peer that holds a role. */
export class Member {
  private constructor(
    readonly id: SpiffeId,
    private readonly entries: RoleHolders,
  ) {}

  /** An identity that matches the lists of two roles gets neither: a broad pattern must not promote a sidecar. */
  static of(peer: SpiffeId, role: string, holders: RoleHolders, others: RoleHolders): Member {
    const entries = holders.filter(({ id }) => matchesId(id, peer));
    if (entries.length === 0) fail('IDENTITY_DENIED', `${peer} is not one of the broker's ${role}s`);
    if (others.some(({ id }) => matchesId(id, peer))) {
      fail('IDENTITY_DENIED', `${peer} is listed both as a sidecar and as an orchestrator`);
    }
    return new Member(peer, entries);
  }

  get tenants(): string[] {
    return this.entries.flatMap((entry) => entry.tenants);
  }

  serves(tenant: string): boolean {
    return this.entries.some(({ tenants }) => tenants.includes(tenant) || tenants.includes('*'));
  }

  assertServes(tenant: string): void {
    if (!this.serves(shortText('tenant', tenant))) {
      fail('IDENTITY_DENIED', `${this.id} may not act for tenant ${quote(tenant)}`);
    }
  }
}

export function orchestratorAccess(
  call: string,
  { tenant, task }: { tenant: string; task: string },
  caller: Member,
): Access {
  caller.assertServes(tenant);
  return { actor: caller.id, call, tenant, key: { tenant, task: shortText('task', task) } };
}

export interface SidecarAccess extends Access {
  readonly store: string;
  readonly hasTicket: boolean;
}

/** `ignored` is for what must be finished once begun, even if the ticket has expired or the tenant is over its rate. */
export type TicketUse = 'required' | 'optional' | 'ignored';

/** A sidecar acts for an agent by its ticket or, where none is required, for itself within its tenants. */
export function sidecarAccess(
  tickets: TicketVerifier,
  name: string,
  subject: Subject | undefined,
  { caller, ticket: jws }: Call<Member>,
  ticket: TicketUse,
): SidecarAccess {
  const { agent, session, store } = subject ?? fail('INVALID_REQUEST', 'the request has no subject');
  const common = { actor: caller.id, call: name, store: shortText('store', store) };
  if (ticket === 'ignored' || (!jws && ticket === 'optional')) {
    return {
      hasTicket: false,
      key: { session: shortText('session', session) },
      admit({ task }) {
        if (!caller.serves(task.tenant)) unknownTask();
      },
      ...common,
    };
  }
  if (agent === caller.id) fail('IDENTITY_DENIED', 'a sidecar cannot be its own agent');
  const verified = tickets.verify(jws, agent);
  caller.assertServes(verified.tenant);
  return {
    hasTicket: true,
    key: { session: verified.session },
    tenant: verified.tenant,
    admit({ now }) {
      if (now >= verified.expiresAt) fail('TICKET_EXPIRED', 'the ticket has expired; the orchestrator can reissue it');
    },
    ...common,
  };
}
