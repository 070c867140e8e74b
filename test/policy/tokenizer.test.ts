import assert from 'node:assert/strict';
import fc from 'fast-check';
import { loadTokenizer, openTokenizer } from '../../src/policy/tokenizer.js';
import { compileStarter, STARTER } from './starter.js';

const PLAIN = { disallowedSpecial: new Set<string>() };
const PIECES = [
  'word',
  ' the',
  'Camel',
  "don't",
  "'",
  '1234567',
  ' ',
  '   ',
  '\n',
  '\r\n',
  '\t',
  '.',
  '!!\n',
  '/',
  '{"a":',
  '你好，',
  '世界。',
  'cafe\u0301',
  'नमस्ते',
  '𝒳',
  '🧑‍🚀',
  '\u0085',
  '\u00a0',
  '<|endoftext|>',
];

describe('tokenizers', () => {
  for (const name of ['o200k_base', 'cl100k_base'] as const) {
    it(`counts in slices exactly what ${name} counts in one piece`, async () => {
      const [tokenizer, { countTokens }] = await Promise.all([
        openTokenizer(name),
        import(`gpt-tokenizer/encoding/${name}`),
      ]);
      const texts = fc
        .array(fc.constantFrom(...PIECES), { minLength: 1500, maxLength: 2000 })
        .map((pieces) => pieces.join(''));
      await fc.assert(
        fc.asyncProperty(texts, async (text) => assert.equal(await tokenizer.count(text), countTokens(text, PLAIN))),
        { seed: 4, numRuns: 60, endOnFailure: true, examples: [[STARTER], ['']] },
      );
    });

    it(`recounts an edited text exactly as ${name} counts it afresh`, async () => {
      const tokenizer = await openTokenizer(name);
      const piece = fc.constantFrom(...PIECES, '😀', '😁', ' a b');
      const [long, short] = [40, 0].map((minLength) => fc.array(piece, { minLength }).map((pieces) => pieces.join('')));
      const property = fc.asyncProperty(long, short, short, long, async (head, gone, come, tail) => {
        const [before, after] = [head + gone + tail, head + come + tail];
        assert.equal(
          await tokenizer.recount(before, await tokenizer.count(before), after),
          await tokenizer.count(after),
        );
      });
      await fc.assert(property, { seed: 5, numRuns: 2000 });
    });
  }

  it('counts a special token as plain text', async () => {
    assert.equal(await (await openTokenizer('o200k_base')).count('<|endoftext|>'), 7);
  });

  it('counts a million copies of one letter', async () => {
    const tokens = await (await openTokenizer('o200k_base')).count('a'.repeat(1_000_000));
    assert.equal(tokens, 125_000);
  });

  it('lets other work run during a long count', async () => {
    const tokenizer = await openTokenizer('o200k_base');
    let ran = false;
    setImmediate(() => (ran = true));
    await tokenizer.count(STARTER.repeat(500));
    assert.ok(ran);
  });

  it('counts a short text while a long one is still being counted', async () => {
    const tokenizer = await openTokenizer('o200k_base');
    const long = tokenizer.count('word '.repeat(400_000)).then(() => 'long');
    await new Promise(setImmediate);
    assert.equal(await Promise.race([long, tokenizer.count('a word').then(() => 'short')]), 'short');
    await long;
  });

  it('counts bytes as utf8_bytes', async () => {
    assert.equal(await (await openTokenizer('utf8_bytes')).count('aé你'), 6);
  });

  it('[R4] refuses a tokenizer that the policy did not pin', async () => {
    const { context } = await compileStarter();
    assert.equal(await loadTokenizer(context), await loadTokenizer(context));
    for (const tokenizer of ['o200k_base', 'constructor'] as any[]) {
      await assert.rejects(loadTokenizer({ ...context, tokenizer }), { reason: 'TOKENIZER_MISMATCH' });
    }
  });

  it('keeps its digests, since a change would stop every signed policy', async () => {
    const names = ['o200k_base', 'cl100k_base', 'utf8_bytes'] as const;
    const digests = await Promise.all(names.map(async (name) => (await openTokenizer(name)).digest.slice(7, 23)));
    assert.deepEqual(digests, ['faaf8df11c5db72f', '181f7fe97a94341d', '34056788a024d7e3']);
  });
});
