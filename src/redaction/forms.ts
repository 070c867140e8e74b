import { runAtOnce } from '../core/steps.js';
import { EACH_ESCAPE } from './escapes.js';
import { isSeparatorAt, needleOf, type Needle } from './folded-search.js';
import { mayHoldEscapes, peel } from './layers.js';

/** In `lead` and `trail`, a base64 character that holds bits of both the value and its neighbour. */
export const SHARED = '*';

/** One way in which a value can stand in a text, once the text's escapes are undone. */
export interface Form {
  readonly index: number;
  readonly encoding: 'none' | 'hex' | 'base64';
  readonly needle: Needle;
  /** What belongs to a copy before and after the part that the search sees. */
  readonly lead: string;
  readonly trail: string;
}

/** The encodings of fewer bytes turn up by chance. */
const MIN_ENCODED_BYTES = 4;
const MAX_SPELLINGS = 32;

function formOf(index: number, encoding: Form['encoding'], text: string, before = '', after = ''): Form {
  let [start, end] = [0, text.length];
  while (start < end && isSeparatorAt(text, start)) start++;
  while (start < end && isSeparatorAt(text, end - 1)) end--;
  return {
    index,
    encoding,
    needle: needleOf(text),
    lead: before + text.slice(0, start),
    trail: text.slice(end) + after,
  };
}

function spellingsOf(value: string): Set<string> {
  const spellings = new Set([value]);
  if (/\P{ASCII}/u.test(value)) {
    const misread = Buffer.from(value).toString('latin1');
    spellings.add(value.toUpperCase()).add(value.toLowerCase()).add(misread);
    spellings.add(value.normalize('NFC')).add(value.normalize('NFD'));
  }
  // Undoing a text's escapes also undoes whatever looks like one in the value itself.
  for (const spelling of spellings) {
    if (!mayHoldEscapes(spelling)) continue;
    for (const escapes of EACH_ESCAPE) {
      const layer = spellings.size < MAX_SPELLINGS && runAtOnce(peel(spelling, escapes));
      if (layer) spellings.add(layer.text);
    }
  }
  return spellings;
}

/** The bytes in base64, when `offset` other bytes come before them in their first group of three. */
function base64Form(index: number, bytes: string, offset: number): Form {
  const encoded = btoa('\0'.repeat(offset) + bytes);
  const own = Math.floor(((offset + bytes.length) * 4) / 3);
  const after = own < encoded.length ? SHARED + encoded.slice(own + 1) : '';
  return formOf(index, 'base64', encoded.slice(offset && offset + 1, own), offset ? SHARED : '', after);
}

export function* formsOf(value: string, index: number): Generator<Form> {
  if (!value) return;
  for (const spelling of spellingsOf(value)) yield formOf(index, 'none', spelling);
  // A value is often put into JSON before the whole is encoded, as in a JWT.
  for (const text of new Set([value, JSON.stringify(value).slice(1, -1)])) {
    const bytes = Buffer.from(text);
    if (bytes.length < MIN_ENCODED_BYTES) break;
    const binary = bytes.toString('latin1');
    yield formOf(index, 'hex', bytes.toString('hex'));
    for (const offset of [0, 1, 2]) yield base64Form(index, binary, offset);
  }
}
