import { setImmediate as nextTurn } from 'node:timers/promises';
import { digestOf } from '../core/digest.js';
import { fail, quote } from '../core/errors.js';
import { SLICE_MS } from '../core/steps.js';
import type { ContextRules, TokenizerName } from './policy.js';

export interface Tokenizer {
  /** Of its behaviour, not of a package's version. */
  readonly digest: string;
  /** Special tokens such as `<|endoftext|>` count as plain text. */
  count(text: string): Promise<number>;
  /** The count of `after`, given that of `before`. Where that is less work, only what differs is counted. */
  recount(before: string, tokens: number, after: string): Promise<number>;
}

const ENCODINGS = {
  o200k_base: () => import('gpt-tokenizer/encoding/o200k_base'),
  cl100k_base: () => import('gpt-tokenizer/encoding/cl100k_base'),
};
const PLAIN_TEXT = { disallowedSpecial: new Set<string>() };

/** Text is counted in slices of one to two times this many UTF-16 units. */
const SLICE = 512;
/** The last character before a place where both encodings always start a new token. */
const BOUNDARY = /[\p{L}\p{N}](?=[^\p{L}\p{M}\p{N}'])|\P{White_Space}(?= )/u;
/** The commonest such place, which can be told from any part of a text, and how far from a change it is looked for. */
const PLAIN_BOUNDARY = /[!-~] /;
const MARGIN = 32;
const MERGE_CACHE_ENTRIES = 4096;
const MERGE_CACHE_MS = 2000;

/** Touches each rule of the encodings' splitting patterns, and several scripts. */
const PROBE =
  'They\'re paying INVOICE No. 1234567, aren\'t they?\r\n\n\t  camelCaseName = {"a":[1.5e10]}; // <|endoftext|>  \n' +
  'Größe café cafe\u0301 Привет مرحبا नमस्ते 你好，世界。こんにちは 안녕하세요 🧑‍🚀 https://example.com/a/b   ';

/** Only a run of a whole slice without any boundary is cut inside, which can add a token or two. */
function sliceEnd(text: string, start: number): number {
  if (text.length - start <= 2 * SLICE) return text.length;
  const whole = (index: number) => ((text.codePointAt(index - 1) ?? 0) > 0xffff ? index + 1 : index);
  const [from, to] = [whole(start + SLICE), whole(start + 2 * SLICE)];
  const boundary = BOUNDARY.exec(text.slice(from, to));
  return boundary ? from + boundary.index + boundary[0].length : to;
}

/** Both texts without the start and the end that they share, each cut where a new token starts. */
function changedParts(before: string, after: string): [string, string] {
  const shortest = Math.min(before.length, after.length);
  let [start, end] = [0, 0];
  while (start < shortest && before.charCodeAt(start) === after.charCodeAt(start)) start++;
  while (
    start + end < shortest &&
    before.charCodeAt(before.length - end - 1) === after.charCodeAt(after.length - end - 1)
  )
    end++;
  const from = Math.max(0, start - MARGIN);
  const head = PLAIN_BOUNDARY.exec(before.slice(from, start));
  const tail = PLAIN_BOUNDARY.exec(before.slice(before.length - end, before.length - end + MARGIN));
  const cut = (text: string) =>
    text.slice(head ? from + head.index + 1 : 0, tail ? text.length - end + tail.index + 1 : undefined);
  return [cut(before), cut(after)];
}

const fingerprint = (name: TokenizerName, behaviour: object) =>
  digestOf({ schema: 'phaselock.tokenizer.v1', name, ...behaviour });

async function build(name: TokenizerName): Promise<Pick<Tokenizer, 'digest' | 'count'>> {
  if (name === 'utf8_bytes') {
    return { digest: fingerprint(name, {}), count: (text) => Promise.resolve(Buffer.byteLength(text)) };
  }
  if (!Object.hasOwn(ENCODINGS, name)) fail('TOKENIZER_MISMATCH', `this build has no tokenizer ${quote(name)}`);
  const encoding = await ENCODINGS[name]();

  // The cache's keys are pieces of contexts, so it is emptied soon after each use.
  encoding.setMergeCacheSize(MERGE_CACHE_ENTRIES);
  let forgetting: NodeJS.Timeout | undefined;
  const forget = () => {
    encoding.clearMergeCache();
    forgetting = undefined;
  };

  // Shared by all calls, since many short texts in a row stall the process as one long one does.
  let busyMs = 0;
  const count = async (text: string) => {
    let tokens = 0;
    for (let start = 0; start < text.length;) {
      // One wait for each slice, or a long text, which wakes first, would use up every turn and starve a short one.
      if (busyMs > SLICE_MS) await (pause ??= nextTurn().then(resume));
      const began = performance.now();
      tokens += encoding.countTokens(text.slice(start, (start = sliceEnd(text, start))), PLAIN_TEXT);
      busyMs += performance.now() - began;
      forgetting ??= setTimeout(forget, MERGE_CACHE_MS).unref();
    }
    return tokens;
  };
  let pause: Promise<void> | undefined;
  const resume = () => {
    [busyMs, pause] = [0, undefined];
  };

  const behaviour = {
    vocabulary: encoding.vocabularySize,
    probe: encoding.encode(PROBE, PLAIN_TEXT),
    slicing: [SLICE, BOUNDARY.source],
  };
  return { digest: fingerprint(name, behaviour), count };
}

const built = new Map<TokenizerName, Promise<Tokenizer>>();

/** This build's tokenizer of that name. Its tables are loaded on first use. */
export function openTokenizer(name: TokenizerName): Promise<Tokenizer> {
  const tokenizer =
    built.get(name) ??
    build(name).then(({ digest, count }) => ({
      digest,
      count,
      async recount(before: string, tokens: number, after: string) {
        const [gone, come] = changedParts(before, after);
        if (gone.length + come.length >= after.length) return count(after);
        return tokens - (await count(gone)) + (await count(come));
      },
    }));
  built.set(name, tokenizer);
  return tokenizer;
}

/** The tokenizer that a policy pins. */
export async function loadTokenizer(rules: ContextRules): Promise<Tokenizer> {
  const tokenizer = await openTokenizer(rules.tokenizer);
  if (tokenizer.digest === rules.tokenizerDigest) return tokenizer;
  return fail(
    'TOKENIZER_MISMATCH',
    `this build's ${rules.tokenizer} counts differently: sign the policy with this version`,
  );
}
