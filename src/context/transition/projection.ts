// Works out the context on the far side of an edge. It touches nothing, so it runs before the token is consumed.
import { fail, quote } from '../../core/errors.js';
import { pacer } from '../../core/steps.js';
import type { ItemFate } from '../../evidence/statements.js';
import type { Edge } from '../../policy/policy.js';
import { Context, type Exchange } from '../context.js';
import { assertItemSize, ItemMaker, type Origin } from '../draft.js';
import { byId, toEntry, type Entry, type Item } from '../item.js';
import { contentBytes, countEdited, countTokens } from '../render.js';
import { byPosition, placeholder, rewrite, type Edit } from '../rewrite.js';
import type { Rules } from '../rules.js';
import type { Header } from '../stored.js';
import { expiryOf, makeRoom } from '../window.js';
import { TakenValues } from './copies.js';
import { Demotions, type Demotion } from './demotions.js';
import { Fates, type Ruling } from './fates.js';

export interface Projection {
  /** The next context, in id order. Its new handle items still need binding to a lease. */
  readonly entries: readonly Entry[];
  readonly nextItemId: number;
  readonly demotions: readonly Demotion[];
  /** Of every item of the old context. */
  readonly fates: readonly ItemFate[];
}

export interface Crossing {
  readonly context: Context;
  readonly header: Pick<Header, 'nextItemId' | 'tokenizer'>;
  readonly edge: Edge;
  /** The destination's, under the policy that the task moves to. */
  readonly rules: Rules;
  readonly summary: string;
  readonly origin: Origin;
}

interface Crossed {
  readonly fate: ItemFate;
  /** Absent if the item does not cross. */
  readonly item?: Item;
}

export async function project({ context, header, edge, rules, summary, origin }: Crossing): Promise<Projection> {
  const fates = new Fates(rules.policy, edge);
  const taken = new TakenValues(context.entries(), fates);
  const maker = new ItemMaker(header.nextItemId, rules, origin);
  const demotions = new Demotions(edge, maker);
  const recount = header.tokenizer !== rules.policy.context.tokenizerDigest;
  const pace = pacer();

  const fateById = new Map<number, ItemFate>();
  const survivors: Entry[] = [];
  for (const exchange of context.exchanges()) {
    const expired = origin.now >= expiryOf(exchange, rules);
    const crossed = crossExchange(exchange, fates.ofExchange(exchange, expired), { fates, taken, demotions, rules });
    for (const [index, entry] of exchange.entries()) {
      const { fate, item } = crossed[index] ?? fail('INTERNAL', 'an item has no fate');
      fateById.set(fate.id, fate);
      if (item === entry.item && !recount) survivors.push(entry);
      else if (item) {
        const onlyEdited = fate.fate === 'keep' && !recount;
        const tokens = await (onlyEdited ? countEdited(entry.item, item, rules) : countTokens(item, rules));
        survivors.push(toEntry({ ...item, tokens }));
      }
      await pace(entry.bytes);
    }
    assertGrantsFit(demotions, rules);
  }

  const added = [...demotions.handleItems];
  if (summary) {
    const kind = edge.summary ?? fail('SUMMARY_REFUSED', `the edge to ${quote(edge.to)} takes no summary`);
    assertItemSize({ text: summary }, rules);
    // It is pinned for this phase, because it is all that is left of the last one.
    const draft = { kind, source: kind, pinned: true, ...(await taken.checkSummary(summary, rules)) } as const;
    added.push(maker.make({ tokens: await countTokens(draft, rules), ...draft }));
  }

  const { evicted, retained } = makeRoom(new Context(survivors.sort(byId)), added, maker);
  for (const { item } of evicted)
    fateById.set(item.id, { ...fateById.get(item.id), id: item.id, fate: 'remove', cause: 'window' });
  const gone = new Set(evicted);
  const entries = [...survivors.filter((entry) => !gone.has(entry)), ...added, ...retained].sort(byId);
  return { entries, nextItemId: maker.nextId, demotions: demotions.all, fates: [...fateById.values()] };
}

function assertGrantsFit({ handleItems }: Demotions, { policy }: Rules): void {
  const { maxGrants } = policy.limits;
  if (handleItems.length > maxGrants) fail('LIMIT_EXCEEDED', `the edge would demote more than ${maxGrants} values`);
}

interface Tools {
  readonly fates: Fates;
  readonly taken: TakenValues;
  readonly demotions: Demotions;
  readonly rules: Rules;
}

function crossExchange(exchange: Exchange, rulings: readonly Ruling[], tools: Tools): Crossed[] {
  const crossed = exchange.map((entry, index) => crossItem(entry, rulings[index] ?? { fate: 'remove' }, tools));
  if (crossed.every(({ item }) => item)) return crossed;
  return crossed.map(({ fate, item }) => ({ fate: item ? { ...fate, fate: 'remove', cause: 'exchange' } : fate }));
}

function crossItem(entry: Entry, ruling: Ruling, { fates, taken, demotions, rules }: Tools): Crossed {
  const { item } = entry;
  const edits: Edit[] = [];
  // A field's fate is its own: it is demoted even if its item is dropped.
  const fields = (ruling.cause === 'expired' ? [] : item.fields).map((field) => {
    const { label, start, end } = field;
    const fate = fates.ofField(field);
    const grant = fate === 'demote' ? demotions.ofField(entry, field) : undefined;
    const mark = grant
      ? placeholder('handle', grant)
      : fate === 'tombstone'
        ? placeholder('tombstone', label)
        : '[removed]';
    if (fate !== 'keep') edits.push({ start, end, text: field.json ? JSON.stringify(mark) : mark });
    return { label, fate, grant };
  });
  const fate: ItemFate = { id: item.id, ...ruling, fields: fields.length > 0 ? fields : undefined };
  const label = ruling.label ?? item.kind;

  if (ruling.fate === 'remove') return { fate };
  if (ruling.fate === 'demote') {
    // A text with a placeholder in it is not the value, so only the sealed field itself can be demoted.
    if (item.fields.some((field) => field.sealed)) return { fate: { ...fate, fate: 'remove' } };
    return { fate: { ...fate, grant: demotions.ofItem(entry, label) } };
  }
  if (ruling.fate === 'tombstone') return { fate, item: tombstone(item, label) };

  const copied = taken.inFixedPart(item);
  if (copied !== undefined) return { fate: { ...fate, fate: 'remove', cause: 'copy', label: copied } };
  let kept = edits.length > 0 ? edited(item, edits) : item;
  const copies = item.kind === 'assistant_turn' ? [] : taken.editsFor(kept.text);
  if (copies.length > 0) kept = edited(kept, copies);
  const echoes = item.kind === 'assistant_turn' || item.retainedFrom !== undefined ? [] : taken.keptCopies(kept);
  if (echoes.length > 0) kept = { ...kept, fields: [...kept.fields, ...echoes].sort(byPosition) };
  if (item.pinned && item.kind !== 'user_request') kept = { ...kept, pinned: undefined };

  if (item.retainedFrom !== undefined && kept !== item) return { fate: { ...fate, fate: 'remove', cause: 'label' } };
  if (!fits(kept, rules)) return { fate: { ...fate, fate: 'remove', cause: 'window' } };
  return { fate: copies[0] ? { ...fate, cause: 'copy', label: copies[0].label } : fate, item: kept };
}

function edited(item: Item, edits: readonly Edit[]): Item {
  const { text, fields } = rewrite(item.text, item.fields, edits);
  return { ...item, text, fields };
}

/** A newer policy may allow less than the one that the item came in under. */
const fits = (item: Item, { policy: { context } }: Rules): boolean =>
  contentBytes(item) <= context.maxItemBytes &&
  (item.attachments ?? []).every(({ mediaType }) => context.attachments?.mediaTypes.includes(mediaType));

/** A reference that says something was here and leads nowhere (X3). */
function tombstone(item: Item, label: string): Item {
  const { schema, id, kind, source, createdAt, provenance, salt, answers } = item;
  const place = {
    schema,
    id,
    kind,
    source,
    createdAt,
    provenance,
    salt,
    answers: answers && { ...answers, reply: undefined },
  };
  return { ...place, labels: [], inherited: [], fields: [], tokens: 0, text: placeholder('tombstone', label) };
}
