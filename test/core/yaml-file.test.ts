import assert from 'node:assert/strict';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { parse, stringify } from 'yaml';
import { z } from 'zod';
import { parseShape, parseYaml, readYamlFile } from '../../src/core/yaml-file.js';

const read = (text: string) => parseYaml(text, 'f.yaml').value;
const usage = (message: RegExp) => ({ name: 'UsageError', message });

describe('the YAML reader', () => {
  let dir: string;
  before(async () => (dir = await mkdtemp(join(tmpdir(), 'phaselock-yaml-'))));
  after(() => rm(dir, { recursive: true }));
  const readBytes = async (bytes: string | Buffer) => {
    await writeFile(join(dir, 'f.yaml'), bytes);
    return (await readYamlFile(join(dir, 'f.yaml'))).value;
  };

  it('gives one value however the file was saved', async () => {
    const value = { a: { x: 1, y: 'one\ntwo\n' }, b: { x: 2, y: 'one\ntwo\n' } };
    const clean = 'a:\n  x: 1\n  y: |\n    one\n    two\nb:\n  x: 2\n  y: |\n    one\n    two\n';
    const forms = [
      clean,
      `\uFEFF${clean}`,
      clean.replaceAll('\n', '\r\n'),
      clean.replaceAll('\n', '\r'),
      `# comment\n---\n${clean}---\n`,
      `%YAML 1.1\n---\n${clean}`,
      'a: &base {x: 1, y: "one\\ntwo\\n"}\nb:\n  x: 2\n  <<: *base\n',
      'a: &base {x: 1, y: "one\\ntwo\\n"}\nb:\n  <<: [{x: 2}, *base]\n',
      JSON.stringify(value),
      JSON.stringify(value, null, '\t'),
    ];
    for (const form of forms) assert.deepEqual(await readBytes(form), value, form);
  });

  it('agrees with the library on any data that it writes', () => {
    const scalar = fc.oneof(fc.string(), fc.integer(), fc.boolean(), fc.constant(null));
    const key = fc.string().filter((text) => text !== '__proto__' && text !== '<<');
    const { data } = fc.letrec((tie) => ({
      data: fc.oneof({ maxDepth: 4 }, scalar, fc.array(tie('data')), fc.dictionary(key, tie('data'))),
    }));
    fc.assert(
      fc.property(data, (value) => assert.deepEqual(read(stringify(value)), parse(stringify(value)))),
      { seed: 1, numRuns: 300 },
    );
  });

  it('lets one anchor be used a thousand times', () => {
    assert.equal((read(`[&a {x: 1}${', *a'.repeat(1000)}]`) as unknown[]).length, 1001);
  });

  const levels = (count: number, make: (below: string) => string) =>
    Array.from({ length: count }, (_, level) => `k${level + 1}: &a${level + 1} ${make(`*a${level}`)}\n`).join('');
  const refusals: Record<string, [string, RegExp]> = {
    'a duplicate key': ['a: 1\nb: 2\na: 3\n', /f\.yaml:3:1: the key "a" appears twice/],
    'a duplicate key in JSON': ['{"1": 1, 1: 2}', /appears twice/],
    'two documents': ['a: 1\n---\nb: 2\n', /:2:1: a second document/],
    'aliases that multiply': [
      `k0: &a0 x\n${levels(30, (below) => `[${below}, ${below}, ${below}]`)}`,
      /aliases expand/,
    ],
    'aliases that nest': [`k0: &a0 x\n${levels(100, (below) => `[${below}]`)}`, /nested more than 64/],
    'an alias inside its anchor': ['a: &a [*a]', /no anchor "a" is complete/],
    'deep nesting': ['['.repeat(100_000), /nested more than 64/],
    'a tab': ['a:\n\tb: 1\n', /:2:1: .*\n +indent with spaces/],
    'a tag': ['a: !!binary aGk=', /Unresolved tag/],
    'a key that is a list': ['[a]: 1', /keys must be strings/],
    'a prototype key': ['__proto__: {a: 1}', /cannot be a key/],
    'a merge of text': ['<<: a', /only mappings/],
    'an inexact number': ['a: 9007199254740993', /cannot be held exactly/],
    'not a number': ['a: .nan', /cannot be held exactly/],
    'a leading zero': ['a: 0600', /leading zero/],
    'half a character': ['a: "\\ud800"', /surrogate/],
    'a Markdown fence': ['```yaml\na: 1\nb: 2\n```\n', /Markdown fence/],
    'a no-break space': ['a:\u00a01\nb:\n  c: 2\n', /no-break space/],
  };
  for (const [name, [text, message]] of Object.entries(refusals)) {
    it(`names the cause of ${name}`, () => assert.throws(() => read(text), usage(message)));
  }

  it('refuses too many tokens, and a million syntax errors by the first', () => {
    assert.throws(() => read(`[${'a,'.repeat(200_000)}]`), usage(/too large: the most is 500000 tokens/));
    assert.throws(() => read(`a: "${'\\q'.repeat(1_000_000)}"`), usage(/:1:5: Invalid escape/));
    assert.throws(() => read(`a: 1\n${']'.repeat(100_000)}`), usage(/:2:1: /));
  });

  it('names the cause when a file cannot be read as text', async () => {
    await assert.rejects(readBytes(Buffer.from('a: caf\xe9', 'latin1')), usage(/not valid UTF-8/));
    await assert.rejects(readBytes(Buffer.from('\uFEFFa: 1', 'utf16le')), usage(/not valid UTF-8/));
    await assert.rejects(readBytes(Buffer.from('a: 1', 'utf16le')), usage(/save it as UTF-8/));
    await assert.rejects(readBytes(Buffer.alloc(8 * 2 ** 20 + 1, '#')), usage(/too large/));
    await assert.rejects(readYamlFile(join(dir, 'absent')), usage(/cannot read .*ENOENT/));
    await assert.rejects(readYamlFile(dir), usage(/cannot read .*EISDIR/));
  });

  it('gives file, line, cause and suggestion for every problem at once', () => {
    const sink = z.discriminatedUnion('kind', [
      z.object({ kind: z.literal('file') }),
      z.object({ kind: z.literal('vault') }),
    ]);
    const schema = z.strictObject({
      server: z.strictObject({ maxBytes: z.number(), port: z.number() }),
      sinks: z.array(sink),
    });
    const source = parseYaml(
      'server:\n  max_bytes: 1\n  port: "80"\nsinks:\n  - kind: file\n  - kind: valut\n',
      'f.yaml',
    );
    const message = [
      '4 problems in f.yaml',
      'f.yaml:1:1: server.maxBytes: is missing\n    add it: it has no default',
      'f.yaml:2:3: server.max_bytes: is not a known key\n    did you mean "maxBytes"?',
      'f.yaml:3:3: server.port: must be a number\n    take the quotes off',
      'f.yaml:6:5: sinks[1].kind: is not one of the allowed values\n    did you mean "vault"?',
    ].join('\n');
    assert.throws(() => parseShape(source, schema), { message });
  });

  it('keeps terminal commands in a file out of its messages', () => {
    const source = parseYaml('"\\e[2J\\u202e": 1', 'f\x1b.yaml');
    assert.throws(() => parseShape(source, z.strictObject({})), usage(/^[ -~\n]+$/));
  });
});
