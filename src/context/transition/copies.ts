// Finds what an edge takes away in the text that it lets through.
import { fail } from '../../core/errors.js';
import { CopyFinder } from '../../redaction/copies.js';
import type { Draft } from '../draft.js';
import { fieldValue, UNTRUSTED_SOURCE, type Entry, type Item } from '../item.js';
import { fixedTexts } from '../render.js';
import { placeholder, type Edit } from '../rewrite.js';
import type { Rules } from '../rules.js';
import type { Fates } from './fates.js';

/** The whole text of a labelled item is looked for only if it is neither a commonplace ("ok") nor a document. */
const WHOLE_TEXT = { min: 8, max: 4096 };

export class TakenValues {
  readonly #labels: string[];
  readonly #finder: CopyFinder;

  constructor(
    entries: Iterable<Entry>,
    private readonly fates: Fates,
  ) {
    const labelByValue = new Map<string, string>();
    for (const { item } of entries) {
      for (const field of item.fields) {
        if (!field.sealed && fates.ofField(field) !== 'keep') labelByValue.set(fieldValue(item, field), field.label);
      }
      for (const label of item.labels) {
        const fate = fates.ofLabel(label, item.source);
        const text = item.text.trim();
        const telling = text.length >= WHOLE_TEXT.min && text.length <= WHOLE_TEXT.max;
        if (text && (fate === 'demote' || (fate !== 'keep' && telling))) labelByValue.set(text, label);
      }
    }
    this.#labels = [...labelByValue.values()];
    this.#finder = new CopyFinder([...labelByValue.keys()]);
  }

  /** Edits that take the copies out of a text. */
  editsFor(text: string): (Edit & { label: string })[] {
    return this.#finder.find(text).map(({ start, end, index }) => {
      const label = this.#labels[index] ?? '';
      return { start, end, label, text: placeholder('removed', label) };
    });
  }

  /** The label of a copy in a part of the item that must cross unchanged or not at all. */
  inFixedPart(item: Item): string | undefined {
    const texts = item.kind === 'assistant_turn' ? [item.text, ...fixedTexts(item)] : fixedTexts(item);
    return texts.flatMap((text) => this.editsFor(text))[0]?.label;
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
    return { text, fields };
  }
}
