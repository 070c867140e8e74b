// What of a tool's answer may leave the gateway.
import { isUtf8 } from 'node:buffer';
import { locate, omit } from '../core/json-text.js';
import type { Operation } from '../policy/policy.js';
import { Scrubber } from '../redaction/scrub.js';
import { replaceSpans } from '../redaction/spans.js';
import { headerOf, Withheld, type ReplyHead } from './egress/exchange.js';
import type { Answered } from './ending.js';
import type { ToolAnswer } from './protocol.js';

type Rules = Operation['result'];

interface Projection {
  readonly text: string;
  /** Grant rule and value, in the order of the reply. */
  readonly taken: readonly (readonly [string, string])[];
}

/** Takes out the fields that are captured, then those that are omitted. */
function project(text: string, rules: Rules): Projection | Withheld {
  const pointers = Object.keys(rules.capture);
  if (text === '' || pointers.length + rules.omit.length === 0) return { text, taken: [] };
  const fields = (pointers.length > 0 ? locate(text, pointers) : [])
    ?.filter(({ value, isString }) => (isString ? value !== '' : !/^(?:null|true|false)$/.test(value)))
    .map((field) => ({ ...field, rule: rules.capture[field.pointer] ?? '' }));
  const marks = fields?.map(({ start, end, rule }) => ({ start, end, text: JSON.stringify(`[sealed:${rule}]`) }));
  const marked = marks && replaceSpans(text, marks);
  const left = marked && rules.omit.length > 0 ? omit(marked, rules.omit) : marked;
  if (!fields || left === undefined) return new Withheld('it is not JSON, and fields must be taken out of it');
  return { text: left, taken: fields.map(({ rule, value }) => [rule, value]) };
}

/** undici gives a header one character for each byte. One that is not UTF-8 cannot be scrubbed, and is left out. */
function listedHeaders(head: ReplyHead, names: readonly string[]): [string, string][] {
  return names.flatMap((name) => {
    const value = headerOf(head, name);
    const bytes = value === undefined ? undefined : Buffer.from(value, 'latin1');
    return bytes && isUtf8(bytes) ? [[name, bytes.toString()]] : [];
  });
}

/** A captured object, such as a set of AWS keys, may be quoted a member at a time. Short members are not secrets. */
const stringsWithin = (value: string): string[] =>
  (/^[{[]/.test(value) ? (locate(value, ['/*', '/*/*']) ?? []) : [])
    .filter((member) => member.isString && member.value.length >= 16)
    .map((member) => member.value);

/** `scrubs` counts the texts, of body and headers, in which a secret was found. */
export function cleanReply(
  { head, body }: ToolAnswer,
  rules: Rules,
  hidden: Iterable<string>,
  seal: (value: string) => string,
): Omit<Answered, 'outcome'> & { scrubs: number } {
  let content = body instanceof Withheld ? body : project(body.text, rules);
  const taken = content instanceof Withheld ? [] : content.taken;
  const scrubber = new Scrubber([...hidden, ...taken.flatMap(([, value]) => [value, ...stringsWithin(value)])]);
  let scrubs = 0;
  const scrub = (text: string) => {
    const scrubbed = scrubber.scrub(text);
    if (scrubbed !== text) scrubs++;
    return scrubbed.toWellFormed();
  };

  const other = body instanceof Withheld || body.asUtf8 === body.text ? undefined : body.asUtf8;
  if (other !== undefined && scrub(other) !== other) {
    content = new Withheld('it quotes a secret, and its charset is not the one in which the secret was sent');
  }
  // A credential that could not be found in the body may be in a header too.
  const blind = Object.keys(rules.capture).length > 0 && content instanceof Withheld;
  const headers = blind ? [] : listedHeaders(head, rules.headers).map(([name, value]) => [name, scrub(value)] as const);
  const text =
    content instanceof Withheld ? `The tool's reply is not shown because ${content.why}.` : scrub(content.text);
  // Of several values under one rule, the first becomes the grant.
  const captured = [...new Map(taken.toReversed())].map(([rule, value]) => [rule, seal(value)] as const);
  return {
    reply: { status: head.status, headers: Object.fromEntries(headers), body: text },
    captured: Object.fromEntries(captured),
    scrubs,
  };
}
