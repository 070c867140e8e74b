import { demotedGrantName, type Edge } from '../../policy/policy.js';
import type { ItemMaker } from '../draft.js';
import { fieldValue, toEntry, type Entry, type Field, type Item } from '../item.js';

export interface Demotion {
  readonly itemId: number;
  readonly label: string;
  readonly grant: string;
  readonly sourceDigest: string;
  /** Still to be sealed, or sealed on its way in. */
  readonly value: { readonly plain: string } | { readonly sealed: string };
}

export type HandleBinding = Pick<
  NonNullable<Item['handle']>,
  'sequence' | 'tokenDigest' | 'leaseExpiresAt' | 'receipt'
>;

const NO_DIGEST = `sha256:${'0'.repeat(64)}`;

/** As long as any real binding, so that the window can be worked out before there is a lease. */
const UNBOUND: HandleBinding = {
  sequence: Number.MAX_SAFE_INTEGER,
  tokenDigest: NO_DIGEST,
  leaseExpiresAt: Number.MAX_SAFE_INTEGER,
  receipt: NO_DIGEST,
};

/** Gives each distinct demoted value one grant, and one handle item that names it (T20). */
export class Demotions {
  readonly handleItems: Entry[] = [];
  readonly #byValue = new Map<string, Demotion>();

  constructor(
    private readonly edge: Edge,
    private readonly maker: ItemMaker,
  ) {}

  get all(): Demotion[] {
    return [...this.#byValue.values()];
  }

  /** Returns the grant's name. The handle item takes over the id. */
  ofItem(source: Entry, label: string): string {
    const plain = source.item.text.trim();
    return this.#demote(source, label, plain, { plain }, source.item.id);
  }

  ofField(source: Entry, field: Field): string {
    const { label, sealed } = field;
    if (sealed) return this.#demote(source, label, sealed.fingerprint, { sealed: sealed.value });
    const plain = fieldValue(source.item, field);
    return this.#demote(source, label, plain, { plain });
  }

  #demote({ item, digest }: Entry, label: string, identity: string, value: Demotion['value'], id?: number): string {
    const rule = this.edge.demoteTo[label] ?? '';
    const key = `${rule} ${identity}`;
    const known = this.#byValue.get(key);
    if (known) return known.grant;
    const itemId = id ?? this.maker.nextId++;
    const grant = demotedGrantName(rule, itemId);
    const handle = { grant, rule, audience: this.maker.rules.policy.grants[rule]?.tool ?? '', ...UNBOUND };
    const { source, provenance } = item;
    const draft = { id: itemId, kind: 'secret_broker_handle', source, provenance, text: '', handle } as const;
    this.handleItems.push(this.maker.make(draft));
    this.#byValue.set(key, { itemId, label, grant, sourceDigest: digest, value });
    return grant;
  }
}

/** Whether it is a new handle item, which has yet to be bound to the lease under which it is committed. */
export const isUnbound = ({ item }: Entry): boolean => item.handle?.receipt === NO_DIGEST;

export const bindHandles = (entries: readonly Entry[], binding: HandleBinding): Entry[] =>
  entries.map((entry) => {
    const { handle } = entry.item;
    return handle && isUnbound(entry) ? toEntry({ ...entry.item, handle: { ...handle, ...binding } }) : entry;
  });
