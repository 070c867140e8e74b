// Well-known credential shapes, from secretlint's recommended rules. They are called directly: secretlint's engine adds
// line tables, profiling and promises to every call, and none of it is needed here.
import { rules } from '@secretlint/secretlint-rule-preset-recommend';
import type { Steps } from '../core/steps.js';
import type { Span } from './spans.js';

interface Message {
  readonly id: string;
  readonly data: Readonly<Record<string, string>>;
}

/** The part of secretlint's rule interface that its recommended rules use. */
interface Rule {
  readonly meta: { readonly id: string };
  create(
    context: {
      createTranslator(): (id: string, data: Message['data']) => Message;
      report(finding: { message: Message; range: [number, number] }): void;
    },
    options: object,
  ): { file(source: { content: string }): void };
}

/** No credential that is found is longer. */
const MAX_CREDENTIAL_LENGTH = 16 * 1024;
const WINDOW = 48 * 1024;
/** Room for what a rule wants to see before a credential, such as the name of a variable. */
const CONTEXT = 256;

/** Shapes that the preset misses, or finds only in part. The group, if there is one, is the credential. */
const SUPPLEMENTS = [
  // It misses EC, Ed25519, PGP and encrypted keys.
  /-----BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?=[^-]{0,100}[A-Za-z\d+/]{40}|\s{0,40}[\w-]{1,20}: )(?:[^-]|-(?!----)){40,16000}-----END [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----/dg,
  // It misses AWS keys that end in + or /, and has the rule for key ids switched off together with account numbers.
  /secret_?access_?key'?\s{0,40}(?:=>|[:=])\s{0,40}'?([a-z\d+/]{40})(?![a-z\d+/])/dgi,
  /\bA[KS]IA(?!IOSFODNN7EXAMPLE)[A-Z\d]{16}\b/dg,
  // Stripe's secret, restricted and webhook keys. Publishable ones start with pk_.
  /(?<![A-Za-z\d])(?:[rs]k_(?:live|test)_[A-Za-z\d]{24,256}|whsec_[A-Za-z\d+/]{32,256}={0,2})/dg,
  // Google's API keys, OAuth client secrets and access tokens.
  /(?<![\w-])(?:AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.(?:[a-z]\.)?[\w-]{40,})(?![\w-])/dg,
  // A signed JWT: two JSON objects and a signature, in base64url.
  /(?<![\w-])eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]{20,}/dg,
];

let content = '';
let found: Span[] = [];

/** Some rules report a range that starts too early. Their message holds the credential itself. */
function report({ message, range: [start, end] }: { message: Message; range: [number, number] }): void {
  const credential = Object.values(message.data).find((text) => text.length === end - start);
  const at = credential ? content.indexOf(credential, start) : start;
  found.push({ start: at, end: at + end - start });
}

// The comment filter is left out: it obeys `secretlint-disable` in the text. With no file name, no rule opens a file.
const scanners = (rules as Rule[])
  .filter(({ meta }) => meta.id !== '@secretlint/secretlint-rule-filter-comments')
  .map((rule) => rule.create({ createTranslator: () => (id, data) => ({ id, data }), report }, {}));

function search(text: string): Span[] {
  // The rules run on past a quote or an escaped line end, and want no letter before a token, even a Chinese one.
  const source = { content: text.replace(/"|\\(?=["\\nrt])/g, ' ').replace(/[\u0080-\uffff]/g, '~') };
  const spans: Span[] = [];
  [content, found] = [source.content, spans];
  for (const scanner of scanners) scanner.file(source);
  [content, found] = ['', []];
  for (const pattern of SUPPLEMENTS) {
    // `matchAll` would copy the pattern, which costs more than searching a short text.
    for (let match; (match = pattern.exec(source.content));) {
      const [start, end] = match.indices?.at(-1) ?? [0, 0];
      spans.push({ start, end });
    }
  }
  return spans;
}

/** The credentials in a text. They may overlap. Windows bound the cost of the rules, which are backtracking patterns. */
export function* findCredentials(text: string): Steps<Span[]> {
  const spans: Span[] = [];
  for (let first = 0; first < text.length; first += WINDOW) {
    const offset = Math.max(0, first - CONTEXT);
    for (const { start, end } of search(text.slice(offset, first + WINDOW + MAX_CREDENTIAL_LENGTH))) {
      const isOwn = offset + start >= first && offset + start < first + WINDOW;
      if (isOwn) spans.push({ start: offset + start, end: offset + end });
    }
    yield;
  }
  return spans;
}
