import { digestOf, randomId } from '../core/digest.js';
import { fail } from '../core/errors.js';
import { toEntry, type Entry, type Item } from './item.js';
import { contentBytes } from './render.js';
import { assertKindAllowed, type Rules } from './rules.js';

/** What is particular to a new item. */
export type Draft = Pick<Item, 'kind' | 'source' | 'text'> & Partial<Item>;

/** Where a write's new items come from. */
export interface Origin {
  readonly now: number;
  readonly agent: string;
  readonly request?: Item['request'];
  /** The digest of the receipt for what produced them. */
  readonly receipt?: string;
}

/** Refuses what is too large before anything scans or counts it. */
export function assertItemSize(draft: Pick<Item, 'text'> & Partial<Item>, { policy }: Rules): void {
  const [bytes, limit] = [contentBytes(draft), policy.context.maxItemBytes];
  if (bytes > limit) fail('LIMIT_EXCEEDED', `an item of ${bytes} bytes is over the policy's limit of ${limit}`);
}

/** Makes the items of one write, with ids in order. */
export class ItemMaker {
  constructor(
    public nextId: number,
    readonly rules: Rules,
    readonly origin: Origin,
  ) {}

  /** A draft that puts tokens before the model must say how many. */
  make(draft: Draft): Entry {
    const { now, agent, request, receipt } = this.origin;
    assertKindAllowed(this.rules, draft.kind);
    assertItemSize(draft, this.rules);
    return toEntry({
      schema: 'phaselock.item.v1',
      labels: [],
      inherited: [],
      fields: [],
      createdAt: now,
      provenance: digestOf({ schema: 'phaselock.provenance.v1', source: draft.source, agent, request, receipt }),
      salt: randomId(),
      request,
      tokens: 0,
      ...draft,
      id: draft.id ?? this.nextId++,
    });
  }
}
