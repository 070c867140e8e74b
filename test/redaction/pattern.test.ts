import assert from 'node:assert/strict';
import fc from 'fast-check';
import { RE2JS } from 're2js';
import { Pattern } from '../../src/redaction/pattern.js';
import { runAtOnce } from '../../src/core/steps.js';

const ours = (pattern: string, text: string) => runAtOnce(new Pattern(pattern).findAll(text, Infinity));

function theirs(pattern: string, text: string) {
  const spans = [];
  for (const matcher = RE2JS.compile(pattern).matcher(text); matcher.find();) {
    if (matcher.end() > matcher.start()) spans.push({ start: matcher.start(), end: matcher.end() });
  }
  return spans;
}

const ATOMS = String.raw`a b ab . (?s:.) \w \s [^a] \pL (?i:É) 😀 \b \B ^ $ (?m:^) (?m:$) (?:)`.split(' ');
const { pattern: patterns } = fc.letrec<{ pattern: string }>((tie) => ({
  pattern: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom(...ATOMS),
    fc.tuple(tie('pattern'), tie('pattern')).map(([a, b]) => a + b),
    fc.tuple(tie('pattern'), tie('pattern')).map(([a, b]) => `(${a}|${b})`),
    fc
      .tuple(tie('pattern'), fc.constantFrom('*', '+', '?', '*?', '+?', '??', '{2,3}'))
      .map(([a, times]) => `(?:${a})${times}`),
  ),
}));
const texts = fc.string({ unit: fc.constantFrom('a', 'a', 'b', ' ', '\n', 'é', '😀'), maxLength: 16 });

describe('policy patterns', () => {
  it('match exactly as re2js does', () => {
    const property = fc.property(patterns, texts, fc.constantFrom(1, 1, 1, 120), (pattern, text, times) =>
      assert.deepEqual(ours(pattern, text.repeat(times)), theirs(pattern, text.repeat(times))),
    );
    fc.assert(property, { seed: 8, numRuns: 1000 });
  });

  it('match alike when they need more states than are kept', () => {
    const text = fc.sample(fc.constantFrom('a', 'b', 'c'), { seed: 8, numRuns: 20_000 }).join('');
    assert.deepEqual(ours('c.{14}a', text), theirs('c.{14}a', text));
  });

  it('finish where backtracking or a repeated search would not', () => {
    const text = 'a'.repeat(200_000);
    assert.equal(ours('a*b|a', text).length, text.length);
    assert.deepEqual(ours('(a+)+b', text), []);
    assert.deepEqual(ours('<.*?>', `<${text}>>`), [{ start: 0, end: text.length + 2 }]);
  });
});
