// Answers "why can't the model see this item?" from evidence alone, which holds no content.
import { UsageError } from '../../core/errors.js';
import type { Event } from '../../evidence/events.js';
import type { AddedItem, Disposition, IdRanges, ItemFate } from '../../evidence/statements.js';
import { describeItem } from './timeline.js';

interface Finding {
  /** One word, for scripts. */
  readonly cause: string;
  readonly text: string;
}

export interface Answer {
  readonly item: number;
  readonly visible: boolean;
  readonly cause: string;
  readonly explanation: string;
  readonly steps: readonly { seq: number; time: number; text: string }[];
}

const IN_EXPORTS: Record<Disposition['state'], Finding> = {
  EXPORTED_TEXT: { cause: 'exported', text: 'it was in the last export' },
  EXPORTED_HANDLE: { cause: 'handle', text: 'it stands for a grant, which the model can use and cannot read' },
  HANDLE_INACTIVE: { cause: 'handle_inactive', text: 'it stands for a grant that is spent or has expired' },
  HELD_OUT_OF_MODEL: { cause: 'held', text: 'the policy holds it back from the model' },
  AWAITING_RESULTS: { cause: 'awaiting_results', text: 'a tool call of its exchange has no result yet' },
  PRUNED_EXPIRED: { cause: 'expired', text: "it, or another item of its exchange, outlived its lane's lifetime" },
};
const NOT_EXPORTED: Finding = {
  cause: 'not_exported',
  text: 'it is in the context, and no export has been made since',
};
const FROZEN: Finding = { cause: 'frozen', text: 'nothing is exported while a transition or reset is pending' };
const CLOSED: Finding = { cause: 'closed', text: 'the task was closed, and the key of its context destroyed' };
const OBSTACLES: Partial<Record<string, Finding>> = {
  AWAITING_APPROVAL: FROZEN,
  IN_TRANSITION: FROZEN,
  QUARANTINED: { cause: 'quarantined', text: 'nothing is exported until the task is reconciled or reset' },
  EXPIRED: { cause: 'expired', text: 'the whole context has outlived its lifetime' },
  CLOSED,
};

function atEdge({ fate, cause, label, grant }: ItemFate, edge: string): Finding {
  if (fate === 'demote')
    return { cause: 'demoted', text: `${edge} demoted it to the grant ${grant}, for its label ${label}` };
  if (fate === 'tombstone')
    return { cause: 'tombstoned', text: `${edge} left only a tombstone of it, for its label ${label}` };
  const why = {
    label: `that edge does not keep its label ${label}`,
    inherited: `it inherited the label ${label} from what the model had seen, and that edge does not keep it`,
    exchange: 'another item of its exchange did not cross',
    unanswered: 'a tool call of its exchange had no result',
    copy: `it held a copy of a value labelled ${label}`,
    expired: "it had outlived its lane's lifetime",
    window: "it did not fit the next phase's limits",
    grant: 'that edge does not carry its grant',
  }[cause ?? 'label'];
  return { cause: cause ?? 'label', text: `${edge} removed it, because ${why}` };
}

/** What an edge did inside the item, whether or not the rest crossed. */
function edits({ fate, cause, label, fields = [] }: ItemFate, edge: string): string[] {
  const done = fields.flatMap((field) => {
    if (field.grant) return `${edge} demoted its ${field.label} field to the grant ${field.grant}`;
    return field.fate === 'keep' ? [] : `${edge} took out its ${field.label} field`;
  });
  if (fate === 'keep' && cause === 'copy') done.push(`${edge} took out a copy of a value labelled ${label}`);
  return [...new Set(done)];
}

export class ItemStory {
  readonly #steps: Answer['steps'][number][] = [];
  readonly #edits: string[] = [];
  #lastId = 0;
  #current: Finding | undefined;
  /** Why its content is gone for good. A tombstone or a handle may go on under its id. */
  #end: Finding | undefined;

  constructor(private readonly id: number) {}

  read(event: Event): void {
    if (this.#end) return;
    const step = (text: string) => void this.#steps.push({ seq: event.seq, time: event.time, text });
    const end = (finding: Finding) => step((this.#end = finding).text);

    if (event.type === 'context.written') {
      this.#findAmong(event.write.added, step);
      if (this.#isIn(event.write.expired)) end(IN_EXPORTS.PRUNED_EXPIRED);
      if (this.#isIn(event.write.evicted))
        end({ cause: 'evicted', text: "it was evicted to keep the context within the policy's limits" });
    } else if (event.type === 'context.exported') {
      const all = [...event.export.dispositions, ...event.handleDispositions];
      const state = all.find(({ ids }) => this.#isIn(ids))?.state;
      if (!state || this.#current === IN_EXPORTS[state]) return;
      this.#current = IN_EXPORTS[state];
      step(`exports account for it as ${state}`);
    } else if (event.type === 'transition.passed') {
      const edge = `the edge ${event.from} -> ${event.to}`;
      const fate = event.commit.fates.find(({ id }) => id === this.id);
      const edited = fate ? edits(fate, edge) : [];
      this.#edits.push(...edited);
      edited.forEach(step);
      if (!this.#current) this.#findAmong(event.commit.added, step);
      else if (event.reset) end({ cause: 'reset', text: `a reset into ${event.to} removed the whole conversation` });
      else if (fate && fate.fate !== 'keep') end(atEdge(fate, edge));
      else step(`${edge} kept it`);
    } else if (event.type === 'task.closed' && this.#current) {
      end(CLOSED);
    }
  }

  /** `state` is the task's own, since time passes without an event. */
  conclude(state: string): Answer {
    if (!this.#current) {
      const known = this.#lastId > 0 ? `its last is ${this.#lastId}` : 'it has none';
      throw new UsageError(`the task has no item ${this.id}; ${known}`);
    }
    const { cause, text } = this.#end ?? OBSTACLES[state] ?? this.#current;
    const visible = cause === 'exported';
    const headline = `The model ${visible ? 'can' : 'cannot'} see item ${this.id}: ${text}.`;
    const besides = this.#edits.length > 0 ? ` ${visible ? 'But' : 'Also,'} ${this.#edits.join(', and ')}.` : '';
    return { item: this.id, visible, cause, explanation: headline + besides, steps: this.#steps };
  }

  #isIn(ranges: IdRanges): boolean {
    return ranges.some(([first, last]) => first <= this.id && this.id <= last);
  }

  #findAmong(added: readonly AddedItem[], step: (text: string) => void): void {
    for (const item of added) {
      this.#lastId = Math.max(this.#lastId, item.id);
      if (item.retainedFrom === this.id) step(`item ${item.id} keeps a field of it for a later demotion`);
      if (item.id !== this.id) continue;
      this.#current = NOT_EXPORTED;
      const origin =
        item.retainedFrom === undefined ? '' : `, to keep a field of the evicted item ${item.retainedFrom}`;
      step(`added as ${describeItem(item)}${origin}`);
    }
  }
}
