// Finds what an edge takes away in the text that it lets through.
import { fail } from '../../core/errors.js';
import { CopyFinder } from '../../redaction/copies.js';
import type { Span } from '../../redaction/spans.js';
import type { Draft } from '../draft.js';
import { fieldValue, UNTRUSTED_SOURCE, type Entry, type Field, type Item } from '../item.js';
import { fixedTexts } from '../render.js';
import { byPosition, placeholder, type Edit } from '../rewrite.js';
import type { Rules } from '../rules.js';
import type { Fates } from './fates.js';

/** The whole text of a labelled item is looked for only if it is neither a commonplace ("ok") nor a document. */
const WHOLE_TEXT = { min: 8, max: 4096 };

/** Finds copies of values, and says which label each had. */
function searchFor(labelByValue: ReadonlyMap<string, string>): (text: string) => (Span & { label: string })[] {
  if (labelByValue.size === 0) return () => [];
  const [finder, labels] = [new CopyFinder([...labelByValue.keys()]), [...labelByValue.values()]];
  return (text) => finder.find(text).map(({ start, end, index }) => ({ start, end, label: labels[index] ?? '' }));
}

export class TakenValues {
  readonly #findTaken: ReturnType<typeof searchFor>;
  readonly #findKept: ReturnType<typeof searchFor>;

  constructor(
    entries: Iterable<Entry>,
    private readonly fates: Fates,
  ) {
    const [taken, kept] = [new Map<string, string>(), new Map<string, string>()];
    for (const { item } of entries) {
      for (const field of item.fields) {
        if (!field.sealed) (fates.ofField(field) === 'keep' ? kept : taken).set(fieldValue(item, field), field.label);
      }
      for (const label of item.labels) {
        const fate = fates.ofLabel(label, item.source);
        const text = item.text.trim();
        const telling = text.length >= WHOLE_TEXT.min && text.length <= WHOLE_TEXT.max;
        if (text && (fate === 'demote' || (fate !== 'keep' && telling))) taken.set(text, label);
      }
    }
    this.#findTaken = searchFor(taken);
    this.#findKept = searchFor(kept);
  }

  /** Edits that take the copies out of a text. */
  editsFor(text: string): (Edit & { label: string })[] {
    return this.#findTaken(text).map((copy) => ({ text: placeholder('removed', copy.label), ...copy }));
  }

  /** Fields for the copies of values that this edge keeps, since a later edge may take them when the original is gone. */
  keptCopies({ text, fields }: Pick<Item, 'text' | 'fields'>): Field[] {
    const copies = this.#findKept(text);
    if (copies.length === 0) return [];
    const marked = new Set(fields.flatMap(({ label, start }) => [`${label} ${start}`, `${label} ${start + 1}`]));
    const unmarked = copies.filter(({ label, start }) => !marked.has(`${label} ${start}`));
    return unmarked.map((copy) => ({ source: UNTRUSTED_SOURCE, ...copy }));
  }

  /** The label of a copy in a part of the item that must cross unchanged or not at all. */
  inFixedPart(item: Item): string | undefined {
    const texts = item.kind === 'assistant_turn' ? [item.text, ...fixedTexts(item)] : fixedTexts(item);
    for (const text of texts) for (const { label } of this.#findTaken(text)) return label;
    return undefined;
  }

  /** A summary inherits no labels, so it must hold nothing that the edge takes away. */
  async checkSummary(text: string, { detectors }: Rules): Promise<Pick<Draft, 'text' | 'fields'>> {
    const refuse = (label: string) =>
      fail('SUMMARY_REFUSED', `the summary holds a value labelled ${label}, which this edge takes away`);
    for (const { label } of this.editsFor(text)) refuse(label);
    const matches = await detectors.scan(text);
    const fields = matches.map(({ start, end, label, action }) => {
      const field = { start, end, label, source: UNTRUSTED_SOURCE };
      return action === 'label' && this.fates.ofField(field) === 'keep' ? field : refuse(label);
    });
    return { text, fields: [...fields, ...this.keptCopies({ text, fields })].sort(byPosition) };
  }
}
