// What an edge does to each item and field, before anything is rewritten (T17).
import type { ItemFate } from '../../evidence/statements.js';
import type { Edge, Fate, Policy } from '../../policy/policy.js';
import { isAnswered, type Exchange } from '../context.js';
import type { Field, Item } from '../item.js';
import { isDemotable } from '../rules.js';

const STRICTEST_FIRST: readonly Fate[] = ['remove', 'tombstone', 'demote', 'keep'];

export type Ruling = Pick<ItemFate, 'fate' | 'cause' | 'label'>;

const KEEP: Ruling = { fate: 'keep' };

export class Fates {
  constructor(
    private readonly policy: Policy,
    private readonly edge: Edge,
  ) {}

  /** An unlisted label is removed, and so is a value that may not become a grant on its source's word. */
  ofLabel(label: string, source: string): Fate {
    const fate = this.edge.fates[label] ?? 'remove';
    return fate === 'demote' && !isDemotable(this.policy, label, source) ? 'remove' : fate;
  }

  ofField({ label, source }: Field): Fate {
    return this.ofLabel(label, source);
  }

  /** The strictest fate of the item's own labels, unless it inherited one that is not kept. */
  ofItem(item: Item): Ruling {
    if (item.handle) return this.edge.carry.includes(item.handle.rule) ? KEEP : { fate: 'remove', cause: 'grant' };
    const labels = [...item.labels, item.kind];
    const fates = labels.map((label) => this.ofLabel(label, item.source));
    const fate = STRICTEST_FIRST.find((candidate) => fates.includes(candidate)) ?? 'remove';
    const label = labels[fates.indexOf(fate)];
    if (fate === 'remove') return { fate, cause: 'label', label };
    const inherited = item.inherited.find((other) => this.edge.fates[other] !== 'keep');
    if (inherited !== undefined) return { fate: 'remove', cause: 'inherited', label: inherited };
    if (fate === 'keep') return KEEP;
    // A call's arguments cannot be blanked, and a retained value or an empty text has nothing to stand for.
    const impossible = item.calls || item.retainedFrom !== undefined || (fate === 'demote' && !item.text);
    return { fate: impossible ? 'remove' : fate, cause: 'label', label };
  }

  /** Each member's ruling. If one member leaves the conversation, the others go with it. */
  ofExchange(exchange: Exchange, expired: boolean): Ruling[] {
    if (expired) return exchange.map(() => ({ fate: 'remove', cause: 'expired' }));
    const rulings = exchange.map(({ item }) => this.ofItem(item));
    const leaves = ({ fate }: Ruling) => fate === 'remove' || fate === 'demote';
    const cause = rulings.some(leaves) ? 'exchange' : isAnswered(exchange) ? undefined : 'unanswered';
    return cause ? rulings.map((ruling) => (leaves(ruling) ? ruling : { fate: 'remove', cause })) : rulings;
  }
}
