// Holds one task's unbroken chain against the controls. It shares no logic with the broker, whose work it checks.
import { quote } from '../../core/errors.js';
import type { Event } from '../events.js';
import { ContextAudit } from './context-audit.js';
import { HandleAudit } from './handle-audit.js';
import type { Control, Expect, Place, Tally } from './report.js';
import type { SignedEvent } from './signatures.js';
import { TransitionAudit } from './transition-audit.js';

/** After this long, a call without an outcome or a closed context that is not deleted no longer counts as in flight. */
const OVERDUE_MS = 60 * 60_000;

export class TaskAudit {
  readonly #context = new ContextAudit();
  readonly #handles = new HandleAudit();
  readonly #transitions = new TransitionAudit(this.#context);
  #standing: Pick<Event, 'phase' | 'epoch' | 'policy' | 'policyVersion'> | undefined;
  #place: Place = {};
  #closedAt: number | undefined;
  #deleted = false;

  constructor(private readonly tally: Tally) {}

  /** Whether the chain can have no more events. */
  get ended(): boolean {
    return this.#deleted && this.#handles.calls.size === 0;
  }

  take(signed: SignedEvent, place: Place): void {
    const { phase, epoch, policy, policyVersion } = signed.event;
    this.#place = place;
    this.#checkStanding(signed.event);
    this.#replay(signed);
    this.#standing = { phase, epoch, policy, policyVersion };
  }

  /** Reports what should have been finished by `time`, when the evidence ends. */
  conclude(time: number): void {
    const { task } = this.#place;
    for (const { event, unknown } of this.#handles.calls.values()) {
      if (unknown || time < event.notAfter + OVERDUE_MS) continue;
      this.tally.find('UNFINISHED', 'the reservation has no outcome', { task, seq: event.seq }, 'handles');
    }
    if (!this.#deleted && time >= (this.#closedAt ?? Infinity) + OVERDUE_MS) {
      this.tally.find('UNFINISHED', 'the task is closed, but nothing shows its context deleted', { task }, 'sessions');
    }
  }

  #expect(control: Control): Expect {
    return (holds, violation) => {
      if (!holds) this.tally.find('VIOLATION', violation, this.#place, control);
    };
  }

  /** Phase, epoch and the policy that pins the instructions change only when a transition passes. */
  #checkStanding(event: Event): void {
    const before = this.#standing;
    this.#expect('sessions')((event.type === 'task.opened') === !before, 'a chain must open its task once, first');
    if (!before) return;
    const passed = event.type === 'transition.passed';
    const inPlace = event.epoch === before.epoch + Number(passed) && (passed || event.phase === before.phase);
    this.#expect('transitions')(inPlace, 'the phase or epoch is not what the transitions make it');
    const pinned = passed ? event.policyVersion >= before.policyVersion : event.policy === before.policy;
    this.#expect('resets')(pinned, 'the pinned policy changed within an epoch, or went back');
  }

  /** For what a frozen or closed task must not do. */
  #working(control: Control, what: string): Expect {
    const expect = this.#expect(control);
    expect(this.#closedAt === undefined, `${what} after the task was closed`);
    expect(!this.#transitions.pending, `${what} while the task was frozen`);
    return expect;
  }

  #issue({ handles, time }: Pick<Event<'handles.minted'>, 'handles' | 'time'>): void {
    if (handles.length > 0) this.#handles.issued(handles, time, this.#working('handles', 'a handle was issued'));
  }

  #replay({ event, digest, execution }: SignedEvent): void {
    const { checked } = this.tally;
    switch (event.type) {
      case 'ticket.issued':
      case 'request.refused':
        return;
      case 'task.opened':
        return this.#handles.startEpoch(event.grants);
      case 'context.written':
        checked.sessions++;
        this.#expect('sessions')(this.#closedAt === undefined, 'the context was written to after the task was closed');
        return this.#context.written(event, this.#expect('sessions'));
      case 'context.exported':
        checked.exports++;
        this.#context.exported(event, this.#working('exports', 'the context was exported'));
        return this.#issue(event);
      case 'grant.filled':
        this.#handles.granted([event.grant]);
        return this.#issue(event);
      case 'handles.minted':
        return this.#issue(event);
      case 'grants.revoked':
        return this.#handles.revoked(event.grants);
      case 'call.reserved':
        checked.handles++;
        return this.#handles.reserved(event, digest, this.#working('handles', 'a call was made'));
      case 'call.finished':
      case 'call.settled':
        this.#handles.ended(event, execution, this.#expect('handles'));
        return this.#issue(event);
      case 'task.closed':
        return this.#closed(event);
      case 'context.deleted':
        return this.#contextDeleted(event);
      default: {
        if (!event.type.startsWith('transition.')) throw new TypeError(`no event is a ${quote(event.type)}`);
        const reset = 'reset' in event ? event.reset : this.#transitions.pending?.request.reset;
        const control = reset ? 'resets' : 'transitions';
        this.#expect(control)(this.#closedAt === undefined, 'a transition went on after the task was closed');
        this.#transitions.take(event, this.#standing?.phase ?? '', this.#expect(control));
        if (event.type === 'transition.passed') this.#handles.startEpoch(event.grants);
        if (event.type === 'transition.passed' || event.type === 'transition.failed') checked[control]++;
      }
    }
  }

  #closed({ time, revision, cause }: Event<'task.closed'>): void {
    const expect = this.#expect('sessions');
    expect(this.#closedAt === undefined, 'the task was closed twice');
    expect(revision === this.#context.revision, 'the task was closed at a revision that no write reached');
    if (cause === 'restored') {
      this.tally.find('RESTORED', 'a restore closed the task: what it did after the backup is not here', this.#place);
    }
    this.#closedAt = time;
    this.#transitions.pending = undefined;
    this.#handles.closed();
  }

  #contextDeleted({ accounted, residual }: Event<'context.deleted'>): void {
    const expect = this.#expect('sessions');
    expect(this.#closedAt !== undefined && !this.#deleted, 'the context was deleted twice, or while the task was open');
    expect(residual === 0, 'records of the context survived its deletion');
    if (!accounted)
      this.tally.find('UNFINISHED', 'the context was gone before it was deleted', this.#place, 'sessions');
    this.#deleted = true;
  }
}
