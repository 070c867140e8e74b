import { fail } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import { isReason } from '../core/reasons.js';
import { shortText } from '../core/request-fields.js';
import type { TicketVerifier } from '../core/ticket.js';
import { readClock } from '../database/clock.js';
import type { Database } from '../database/database.js';
import type { AuthorityServiceDefinition, Subject } from '../gen/phaselock/v1/authority.js';
import type { Call, Handlers } from '../rpc/service.js';
import { sidecarAccess, type Member, type SidecarAccess, type TicketUse } from './access.js';
import type { Calls } from './handles/calls.js';
import { fillSlot, mint } from './handles/issuing.js';
import type { Policies } from './policies.js';
import type { TaskChange } from './tasks/change.js';
import { unwrapContextKey } from './tasks/context-key.js';
import { beginDelete, confirmDelete } from './tasks/lifecycle.js';
import { recordExport, recordWrite } from './tasks/records.js';
import { recordRefusal } from './tasks/refusals.js';
import { isClosed } from './tasks/snapshot.js';
import type { Tasks } from './tasks/tasks.js';
import { grantViews, standingOf } from './tasks/views.js';
import { askEdge, issueWhenDrained } from './transitions/requests.js';
import { abort, begin, committed, finish, prepare } from './transitions/steps.js';

const CHORES = `SELECT session FROM tasks
  WHERE store IN (?, '') AND chore_at <= authority_ms() AND ? IN ('*', tenant) ORDER BY chore_at DESC LIMIT 200`;

interface Parts {
  readonly database: Database;
  readonly keys: KeyRing;
  readonly tickets: TicketVerifier;
  readonly tasks: Tasks;
  readonly policies: Policies;
  readonly calls: Calls;
}

export function authorityHandlers(parts: Parts): Handlers<AuthorityServiceDefinition, Member> {
  const { database, keys, tickets, tasks, policies, calls } = parts;

  /** A handler that is one change to the subject's task. */
  const changing =
    <Request extends { subject?: Subject }, Response>(
      name: string,
      ticket: TicketUse,
      decide: (change: TaskChange, request: Request, access: SidecarAccess) => Response | Promise<Response>,
    ) =>
    async (request: Request, call: Call<Member>): Promise<Response> => {
      const access = sidecarAccess(tickets, name, request.subject, call, ticket);
      return tasks.change(access, (change) => decide(change, request, access));
    };

  const step = <Request extends { subject?: Subject }>(
    name: string,
    ticket: TicketUse,
    run: (change: TaskChange, store: string, request: Request) => Promise<string>,
  ) =>
    changing(name, ticket, async (change, request: Request, { store }) => ({
      step: { receipt: await run(change, store, request) },
    }));

  return {
    async check({ subject, keyEpoch, withDetails }, call) {
      const access = sidecarAccess(tickets, 'Check', subject, call, 'optional');
      const snapshot = await tasks.read(access);
      const { key, epoch, session } = snapshot.task;
      // A key whose wrapping key is gone is left out rather than an error, because a reset must still work.
      const available = key && keys.find('wrap', key.keyId) && !isClosed(snapshot);
      const wanted = access.hasTicket && keyEpoch !== epoch;
      const contextKey = wanted && available ? unwrapContextKey(keys, session, key) : undefined;
      return { standing: standingOf(snapshot, withDetails, contextKey) };
    },

    getPolicy: async ({ digest }) => ({
      bundle: await policies.bundle(digest ? shortText('digest', digest) : (await policies.newest()).digest),
    }),

    record: changing(
      'Record',
      'optional',
      async (change, { outbox, exportJson, heldHandles }, { store, hasTicket }) => {
        const writeReceipt = outbox && (await recordWrite(change, store, outbox));
        if (!exportJson) return { writeReceipt, exportReceipt: '', grants: [], handles: [] };
        if (!hasTicket) fail('TICKET_INVALID', 'an export needs a ticket');
        const { receipt, handles } = await recordExport(change, exportJson, heldHandles);
        return { writeReceipt, exportReceipt: receipt, grants: grantViews(change), handles };
      },
    ),

    reportRefusal: changing('ReportRefusal', 'required', (change, { call, reason }) => {
      if (!isReason(reason) || !/^\w{1,32}$/.test(call)) fail('INVALID_REQUEST', 'the reason or the call is unknown');
      recordRefusal(change, call, reason);
      return {};
    }),

    mintHandles: changing('Mint', 'required', (change, { grant, count }) => mint(change, grant, count)),
    fillSlot: changing('Put', 'required', (change, { grant, sealed }) => fillSlot(change, grant, sealed)),
    call: async (request, call) =>
      calls.call(sidecarAccess(tickets, 'Invoke', request.subject, call, 'required'), request),

    async askEdge(request, call) {
      const access = sidecarAccess(tickets, 'RequestEdge', request.subject, call, 'required');
      const issued = await issueWhenDrained(tasks, access, (change) => askEdge(change, request));
      return { token: issued?.token ?? '' };
    },
    begin: changing('Begin', 'required', async (change, request, { store }) => {
      const { receipt, key } = await begin(change, store, request);
      return { step: { receipt }, nextContextKey: key };
    }),
    prepare: step('Prepare', 'required', prepare),
    committed: step('Committed', 'ignored', committed),
    finish: step('Finish', 'ignored', finish),
    abort: step('Abort', 'ignored', abort),

    beginDelete: changing('Close', 'optional', async (change, { found }, access) => {
      await beginDelete(change, access, found);
      return {};
    }),
    confirmDelete: changing('Close', 'optional', async (change, { residual }, { store }) => ({
      receipt: await confirmDelete(change, store, residual),
    })),

    readClock: async () => ({ now: await readClock(database) }),

    async listChores({ store }, { caller }) {
      shortText('store', store);
      const sessions = new Set<string>();
      for (const tenant of caller.tenants) {
        for (const { session } of await database.query<{ session: string }>(CHORES, store, tenant))
          sessions.add(session);
      }
      return { sessions: [...sessions] };
    },
  };
}
