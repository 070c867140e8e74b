// What happens to text on its way in: credentials are taken out, and labels are put on what stays.
import { keyedDigest } from '../core/digest.js';
import { locate } from '../core/json-text.js';
import type { ResultRules } from '../policy/policy.js';
import { fieldValue, UNTRUSTED_SOURCE, type Field } from './item.js';
import { byPosition, placeholder, rewrite, type Edit } from './rewrite.js';
import { isDemotable, type Rules } from './rules.js';

export interface Sealing {
  readonly seal: (value: string) => string;
  /** The context's. It keys the fingerprints that tell one sealed value from another. */
  readonly key: Buffer;
}

export interface Labelled {
  readonly text: string;
  readonly fields: Field[];
  /** Labels that apply to the text somewhere, though nobody can say where. */
  readonly inherited: string[];
}

/**
 * Labels a text from `source`. Where the source declares a field for a label, only that field is its word: a detector's
 * match elsewhere, such as in an invoice's memo, gets the label too but can never become a grant.
 */
export async function labelText(
  text: string,
  source: string,
  declared: ResultRules['fields'],
  rules: Rules,
  sealing: Sealing,
): Promise<Labelled> {
  const pointers = Object.keys(declared);
  const declaredLabels = Object.values(declared);
  const located = pointers.length > 0 ? locate(text, pointers) : [];
  const fields: Field[] = (located ?? []).flatMap(({ pointer, start, end, value, isString }) => {
    const label = declared[pointer];
    const isEmpty = isString ? value === '' : value === 'null';
    return label === undefined || isEmpty ? [] : { label, start, end, source, json: true };
  });
  const declaredAt = new Map(fields.map((field) => [field.start + (text[field.start] === '"' ? 1 : 0), field]));

  const edits: Edit[] = [];
  for (const { start, end, label, action } of await rules.detectors.scan(text)) {
    const value = text.slice(start, end);
    const field = declaredAt.get(start);
    const exact = field && fieldValue({ text }, field) === value ? field : undefined;
    const stray = declaredLabels.includes(label) ? UNTRUSTED_SOURCE : source;
    if (action === 'label') {
      if (exact?.label !== label) fields.push({ label, start, end, source: stray });
      continue;
    }
    // A value that no edge could ever demote is not worth keeping, even sealed.
    const claim = exact ? { label: exact.label, source } : { label, source: stray };
    const sealed = isDemotable(rules.policy, claim.label, claim.source)
      ? { value: sealing.seal(value), fingerprint: keyedDigest(sealing.key, value) }
      : undefined;
    edits.push({
      start,
      end,
      text: placeholder(sealed ? 'sealed' : 'removed', label),
      field: sealed && { ...claim, sealed },
    });
  }
  const inherited = located ? [] : [...new Set(declaredLabels)];
  return {
    inherited,
    ...(edits.length > 0 ? rewrite(text, fields, edits) : { text, fields: fields.sort(byPosition) }),
  };
}

/** For text that cannot carry fields: takes credentials out, and adds the labels of other matches to `labels`. */
export async function cleanText(text: string, rules: Rules, labels: Set<string>): Promise<string> {
  if (!text) return text;
  const edits: Edit[] = [];
  for (const { start, end, label, action } of await rules.detectors.scan(text)) {
    if (action === 'label') labels.add(label);
    else edits.push({ start, end, text: placeholder('removed', label) });
  }
  return edits.length > 0 ? rewrite(text, [], edits).text : text;
}
