import { readSettings, type Server } from '../../client/settings.js';
import { hasReason, quote } from '../../core/errors.js';
import { parseHeader } from '../../core/jws.js';
import { OrchestratorServiceDefinition } from '../../gen/phaselock/v1/orchestrator.js';
import { ContextServiceDefinition } from '../../gen/phaselock/v1/sidecar.js';
import { clientOptions, type ConnectionFlags } from '../connection.js';
import { formatTime } from '../terminal.js';
import { checkIdentity, checkPeer, PATIENCE } from './checks.js';
import type { Examination } from './examination.js';

async function checkBasics(exam: Examination, role: Server, list: string, flags: ConnectionFlags) {
  const settings = await exam.check(
    'settings',
    'Set the variables that are named, as the client would have them.',
    async () => {
      const value = await readSettings(role, clientOptions(flags));
      if (role === 'broker' && !value.tenant) throw new Error('neither --tenant nor PHASELOCK_TENANT is set');
      return { value, detail: `the ${role} is ${value.serverId}` };
    },
  );
  const identity = settings && (await checkIdentity(exam, settings.identity));
  return identity && { ...settings, identity, peer: { role, list, targets: settings.targets, id: settings.serverId } };
}

export async function orchestrator(exam: Examination, flags: ConnectionFlags): Promise<void> {
  const basics = await checkBasics(exam, 'broker', 'orchestrators', flags);
  if (!basics) return;
  const request = { tenant: basics.tenant ?? '', includeClosed: false, pageSize: 1, pageToken: '' };
  await checkPeer(exam, basics.identity, basics.peer, (connection) =>
    connection.service(OrchestratorServiceDefinition).listTasks(request, PATIENCE),
  );
}

/** A call with the ticket could settle a transition or add to the evidence, so the ticket is only read. */
export async function agent(exam: Examination, flags: ConnectionFlags): Promise<void> {
  const basics = await checkBasics(exam, 'sidecar', 'agents', flags);
  if (!basics) return;
  const { identity, peer, ticket } = basics;
  await checkPeer(exam, identity, peer, (connection) =>
    // A sidecar asks for the ticket only once it has admitted the caller.
    connection
      .service(ContextServiceDefinition)
      .describe({}, PATIENCE)
      .catch((error: unknown) => {
        if (!hasReason(error, 'TICKET_INVALID')) throw error;
      }),
  );
  if (!ticket) return;
  await exam.check(
    'ticket',
    'Get this agent a ticket with `phaselock task ticket`, and set PHASELOCK_TICKET to it.',
    async () => {
      const { task, agent: holder, expiresAt } = parseHeader(ticket.split('.')[1] ?? '');
      if (typeof task !== 'string' || typeof holder !== 'string' || typeof expiresAt !== 'number')
        throw new Error('it is not a ticket');
      if (holder !== identity.id) throw new Error(`it is for ${holder}, not for ${identity.id}`);
      if (expiresAt <= Date.now()) throw new Error(`it expired at ${formatTime(expiresAt)}`);
      return { detail: `for task ${quote(task)}, until ${formatTime(expiresAt)}; its signature is not checked here` };
    },
  );
}
