// One line of plain words for each event.
import { quote } from '../../core/errors.js';
import type { Event, GrantRecord } from '../../evidence/events.js';
import { countRanges, type AddedItem, type IdRanges } from '../../evidence/statements.js';
import { plural } from '../terminal.js';

const CLOSED = {
  agent: 'by the agent',
  orchestrator: 'by the orchestrator',
  expired: 'at the end of its lifetime',
  restored: 'after a restore from a backup',
};

const ids = (ranges: IdRanges): string =>
  ranges.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(', ');
const clauses = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join('; ');
const listed = (verb: string, list: readonly (string | number)[]) => list.length > 0 && `${verb} ${list.join(', ')}`;
const granted = (grants: readonly GrantRecord[]) =>
  listed(
    'granted',
    grants.map(({ name }) => name),
  );
const because = (reason: string): string => (reason ? `: ${quote(reason)}` : '');
const move = ({ reset, from, to }: { reset: boolean; from: string; to: string }): string =>
  `${reset ? 'reset' : 'edge'} ${from} -> ${to}`;

export const describeItem = ({ kind, labels }: AddedItem): string =>
  labels.length > 0 ? `${kind}, labelled ${labels.join(' and ')}` : kind;

const added = (items: readonly AddedItem[]) =>
  listed(
    'added',
    items.map((item) => `item ${item.id} (${describeItem(item)})`),
  );

function exported({ export: statement, handleDispositions }: Event<'context.exported'>): string {
  const all = [...statement.dispositions, ...handleDispositions];
  const words = all.map(({ state, ids: ranges }) => `${state.toLowerCase().replaceAll('_', ' ')} ${ids(ranges)}`);
  return `export of revision ${statement.revision}: ${clauses(...words) || 'no items'}`;
}

function passed(event: Event<'transition.passed'>): string {
  const { kept, fates } = event.commit;
  const withFate = (wanted: string) => fates.filter(({ fate }) => fate === wanted).map(({ id }) => id);
  return clauses(
    `${move(event)} passed`,
    event.reset && 'nothing kept',
    countRanges(kept) > 0 && `kept ${ids(kept)}`,
    listed('edited', withFate('keep')),
    listed('removed', withFate('remove')),
    listed('tombstoned', withFate('tombstone')),
    listed('demoted', withFate('demote')),
    added(event.commit.added),
    granted(event.grants),
  );
}

export function summarize(event: Event): string {
  switch (event.type) {
    case 'task.opened':
      return clauses(`opened by ${event.actor} for ${quote(event.principal)}`, granted(event.grants));
    case 'ticket.issued':
      return `ticket issued to ${event.agent}`;
    case 'context.written': {
      const { evicted, expired } = event.write;
      const left = (verb: string, ranges: IdRanges) => ranges.length > 0 && `${verb} ${ids(ranges)}`;
      return clauses(added(event.write.added), left('evicted', evicted), left('dropped expired', expired));
    }
    case 'context.exported':
      return exported(event);
    case 'handles.minted':
      return `${plural(event.handles.length, 'handle')} minted`;
    case 'grant.filled':
      return `a secret was put into ${event.grant.name}`;
    case 'grants.revoked':
      return `${event.actor} revoked ${event.grants.join(', ')} and ${plural(event.handleCount, 'handle')}`;
    case 'call.reserved':
      return `${event.operation} called with ${event.handles.map(({ grant }) => grant).join(', ')} (${event.reservation})`;
    case 'call.finished':
    case 'call.settled': {
      const settled = event.type === 'call.settled' ? `settled by ${event.actor} as ` : '';
      const outcome = `${event.operation} ${settled}${event.outcome}${event.cause ? ` (${event.cause})` : ''}`;
      return clauses(outcome, granted(event.grants));
    }
    case 'transition.requested':
      return clauses(`${move(event)} requested${because(event.reason)}`, event.needsApproval && 'it needs approval');
    case 'transition.decided':
      return `${move(event)} ${event.approved ? 'approved' : 'denied'} by ${event.actor}${because(event.reason)}`;
    case 'transition.issued':
      return `token issued for revision ${event.revision}`;
    case 'transition.cancelled':
      return `${move(event)} cancelled by ${event.actor}`;
    case 'transition.begun':
      return `token consumed by ${event.actor}`;
    case 'transition.prepared':
      return 'next context prepared';
    case 'transition.committed':
      return `revision ${event.revision} committed`;
    case 'transition.passed':
      return passed(event);
    case 'transition.failed':
      return `transition failed (${event.cause}); ${event.committed ? 'the task is quarantined' : 'nothing was committed'}`;
    case 'transition.reconciled':
      return `reconciliation started by ${event.actor}`;
    case 'task.closed':
      return `closed ${CLOSED[event.cause]}; key destroyed`;
    case 'context.deleted':
      return event.accounted ? 'context deleted' : 'context was gone before it could be deleted';
    case 'request.refused':
      return clauses(
        `${event.call} refused (${event.cause})`,
        event.suppressed > 0 && `${plural(event.suppressed, 'refusal')} before it went unrecorded`,
      );
  }
}
