import { randomId } from '../core/digest.js';
import { fail } from '../core/errors.js';
import type { KeyRing } from '../core/keys.js';
import { pageSize, shortText } from '../core/request-fields.js';
import type { Database } from '../database/database.js';
import type { OrchestratorServiceDefinition } from '../gen/phaselock/v1/orchestrator.js';
import type { Call, Handlers } from '../rpc/service.js';
import { orchestratorAccess, type Member } from './access.js';
import { readPage } from './evidence/pages.js';
import { sealTask, sealTenant } from './evidence/seals.js';
import { settleCall } from './handles/calls.js';
import { revoke } from './handles/issuing.js';
import type { Policies } from './policies.js';
import type { TaskChange } from './tasks/change.js';
import { closeTask, issueTicket, newTask, openTask } from './tasks/lifecycle.js';
import type { Tasks } from './tasks/tasks.js';
import { taskView } from './tasks/views.js';
import {
  cancelTransition,
  decideEdge,
  issueWhenDrained,
  requestReset,
  requestTransition,
} from './transitions/requests.js';
import { reconcile } from './transitions/steps.js';
import { readSummary } from './transitions/summary.js';

interface Parts {
  readonly database: Database;
  readonly keys: KeyRing;
  readonly tasks: Tasks;
  readonly policies: Policies;
}

type Named = { tenant: string; task: string };
type Decide<Request, Result> = (change: TaskChange, request: Request) => Result | Promise<Result>;

export function orchestratorHandlers({
  database,
  keys,
  tasks,
  policies,
}: Parts): Handlers<OrchestratorServiceDefinition, Member> {
  const changing =
    <Request extends Named, Response>(name: string, decide: Decide<Request, Response>) =>
    async (request: Request, { caller }: Call<Member>) =>
      tasks.change(orchestratorAccess(name, request, caller), (change) => decide(change, request));

  /** A handler that answers with the task as its change leaves it. */
  const showing = <Request extends Named>(name: string, decide: Decide<Request, void>) =>
    changing(name, async (change, request: Request) => {
      await decide(change, request);
      return { task: taskView(change) };
    });

  const issuing =
    <Request extends Named>(name: string, decide: (change: TaskChange, request: Request) => Promise<void>) =>
    async (request: Request, { caller }: Call<Member>) =>
      (await issueWhenDrained(tasks, orchestratorAccess(name, request, caller), (change) => decide(change, request))) ??
      fail('INTERNAL', 'no token was issued');

  return {
    async openTask(given, { caller }) {
      const request = { ...given, task: given.task || randomId() };
      return tasks.create(
        orchestratorAccess('OpenTask', request, caller),
        async (sql) => {
          const { digest, now } = await policies.newest(sql);
          return newTask(request, await policies.get(sql, { digest, tenant: request.tenant, now }), keys, now);
        },
        async (change) => ({ ticket: await openTask(change), task: taskView(change) }),
      );
    },

    reissueTicket: changing('ReissueTicket', issueTicket),

    async listTasks({ tenant, includeClosed, pageSize: wanted, pageToken }, { caller }) {
      caller.assertServes(tenant);
      const limit = pageSize(wanted);
      const page = await tasks.list(
        tenant,
        shortText('page_token', pageToken, { optional: true }),
        limit,
        includeClosed,
      );
      return { tasks: page.map((snapshot) => taskView(snapshot)), nextPageToken: page[limit - 1]?.task.task ?? '' };
    },

    async describeTask(request, { caller }) {
      const snapshot = await tasks.read(orchestratorAccess('DescribeTask', request, caller));
      const task = taskView(snapshot);
      if (task.pending) task.pending.summary = readSummary(snapshot, keys) ?? '';
      return { task };
    },

    issueTransition: issuing('IssueTransition', (change, { toPhase }) => requestTransition(change, toPhase)),
    issueReset: issuing('IssueReset', (change, { toPhase, reason }) => requestReset(change, toPhase, reason)),
    cancelTransition: showing('CancelTransition', cancelTransition),
    decideEdge: showing('DecideEdge', decideEdge),
    revoke: changing('Revoke', (change, { grant }) => revoke(change, grant)),
    reconcile: showing('Reconcile', (change, { reservation, outcome }) =>
      reservation ? settleCall(change, reservation, outcome) : reconcile(change),
    ),
    closeTask: showing('CloseTask', (change) => closeTask(change, 'orchestrator')),

    async readEvidence(request, { caller }) {
      const { task } = await tasks.read(orchestratorAccess('ReadEvidence', request, caller));
      const select = 'SELECT jws FROM evidence WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?';
      const rows = await database.query<{ jws: string }>(
        select,
        task.session,
        request.after,
        pageSize(request.pageSize),
      );
      return { events: rows.map((row) => row.jws) };
    },

    async sealEvidence(request, { caller }) {
      caller.assertServes(request.tenant);
      if (!request.task) return { seal: await sealTenant(database, keys, request.tenant) };
      return { seal: sealTask(await tasks.read(orchestratorAccess('SealEvidence', request, caller)), keys) };
    },

    async exportEvidence(request, { caller }) {
      caller.assertServes(request.tenant);
      return readPage(database, request);
    },
  };
}
