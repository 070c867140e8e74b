// Made-up text of several kinds, different each time, so that no cache of a tokenizer's is flattered.
const WORDS = `the of and to in a is that for it as with was on be by at this from or an which are not have had but were
  all their there been one when who will more if out so up said what about into than them can only other time new some
  could these two may then first any now such like our over even most made after also did many before must through back
  years where much your way well down should because each just those people how too little state good very make world
  invoice supplier quarterly shipment warehouse reconciliation approval ledger discrepancy forecast contract renewal
  procurement auditor remittance outstanding adjustment delivery currency threshold escalation department customer`.split(
  /\s+/,
);

let state = 0x9e3779b9;

function below(limit: number): number {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return Math.floor((state / 2 ** 32) * limit);
}

const word = () => WORDS[below(WORDS.length)];
const words = (count: number) => Array.from({ length: count }, word).join(' ');

const PIECES = {
  prose: () =>
    `${word().replace(/^./, (letter) => letter.toUpperCase())} ${words(6 + below(12))}, ${below(10_000)} ${word()}. `,
  cjk: () => `${String.fromCodePoint(...Array.from({ length: 8 + below(20) }, () => 0x4e00 + below(3000)))}。`,
  code: () => `  const ${word()}_${below(100)} = await ${word()}.${word()}(${word()}, { ${word()}: ${below(999)} });\n`,
  json: () => `{"id":${below(1e9)},"${word()}":"${words(3)}","amount":${below(1e5) / 100},"ok":true},`,
};

export type TextKind = keyof typeof PIECES;
export const TEXT_KINDS = Object.keys(PIECES) as TextKind[];

/** About `bytes` of UTF-8. */
export function text(bytes: number, kind: TextKind = 'prose'): string {
  const length = kind === 'cjk' ? Math.floor(bytes / 3) : bytes;
  let result = '';
  while (result.length < length) result += PIECES[kind]();
  return result.slice(0, length);
}

export const iban = (): string => `DE${String(10 + below(90))}${Array.from({ length: 18 }, () => below(10)).join('')}`;
