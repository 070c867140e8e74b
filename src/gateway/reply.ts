// What of a tool's answer may leave the gateway.
import { isUtf8 } from 'node:buffer';
import { locateInSteps, omitInSteps } from '../core/json-text.js';
import { endsStep, mapInSteps, type Steps } from '../core/steps.js';
import type { Operation } from '../policy/policy.js';
import { Scrubber } from '../redaction/scrub.js';
import { replaceInSteps } from '../redaction/spans.js';
import { headerOf, Withheld, type ReplyHead } from './egress/exchange.js';
import type { Answered } from './ending.js';
import type { ToolAnswer } from './protocol.js';

type Rules = Operation['result'];

interface Projection {
  readonly text: string;
  /** In the order of the reply. */
  readonly taken: readonly { readonly rule: string; readonly value: string }[];
}

/** Takes out the fields that are captured, then those that are omitted. */
function* project(text: string, rules: Rules): Steps<Projection | Withheld> {
  const pointers = Object.keys(rules.capture);
  if (text === '' || pointers.length + rules.omit.length === 0) return { text, taken: [] };
  const notJson = new Withheld('it is not JSON, and fields must be taken out of it');
  const fields = pointers.length > 0 ? yield* locateInSteps(text, pointers) : [];
  if (!fields) return notJson;
  const filled = fields.filter(({ value, isString }) =>
    isString ? value !== '' : !/^(?:null|true|false)$/.test(value),
  );
  const taken = yield* mapInSteps(filled, ({ start, end, pointer, value }) => {
    const rule = rules.capture[pointer] ?? '';
    return { start, end, rule, value, text: JSON.stringify(`[sealed:${rule}]`) };
  });
  const marked = yield* replaceInSteps(text, taken);
  const left = rules.omit.length > 0 ? yield* omitInSteps(marked, rules.omit) : marked;
  return left === undefined ? notJson : { text: left, taken };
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
function* stringsWithin(value: string): Steps<string[]> {
  const members = /^[{[]/.test(value) ? yield* locateInSteps(value, ['/*', '/*/*']) : undefined;
  return (members ?? []).filter((member) => member.isString && member.value.length >= 16).map((member) => member.value);
}

/** `scrubs` counts the texts, of body and headers, in which a secret was found. */
export function* cleanReply(
  { head, body }: ToolAnswer,
  rules: Rules,
  hidden: Iterable<string>,
  seal: (value: string) => string,
): Steps<Omit<Answered, 'outcome'> & { scrubs: number }> {
  let content = body instanceof Withheld ? body : yield* project(body.text, rules);
  const secrets = [...hidden];
  // Of several values under one rule, the first becomes the grant.
  const granted = new Map<string, string>();
  for (const [turn, { rule, value }] of (content instanceof Withheld ? [] : content.taken).entries()) {
    if (!granted.has(rule)) granted.set(rule, value);
    for (const secret of [value, ...(yield* stringsWithin(value))]) secrets.push(secret);
    if (endsStep(turn)) yield;
  }
  const scrubber = yield* Scrubber.of(secrets);

  const other = body instanceof Withheld || body.asUtf8 === body.text ? undefined : body.asUtf8;
  if (other !== undefined && (yield* scrubber.scrub(other)) !== other) {
    content = new Withheld('it quotes a secret, and its charset is not the one in which the secret was sent');
  }
  // A credential that could not be found in the body may be in a header too.
  const blind = Object.keys(rules.capture).length > 0 && content instanceof Withheld;
  const headers = blind ? [] : listedHeaders(head, rules.headers);
  for (const header of headers) header[1] = (yield* scrubber.scrub(header[1])).toWellFormed();
  const text =
    content instanceof Withheld
      ? `The tool's reply is not shown because ${content.why}.`
      : yield* scrubber.scrub(content.text);
  const captured = [...granted].map(([rule, value]) => [rule, seal(value)] as const);
  return {
    reply: { status: head.status, headers: Object.fromEntries(headers), body: text.toWellFormed() },
    captured: Object.fromEntries(captured),
    scrubs: scrubber.scrubs,
  };
}
