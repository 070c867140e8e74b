import assert from 'node:assert/strict';
import fc from 'fast-check';
import { checkJson, locate, members, omit } from '../../src/core/json-text.js';

const values = (text: string, ...pointers: string[]) => locate(text, pointers)?.map(({ value }) => value);
const nested = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);

describe('JSON as text', () => {
  it('names why a text is not strict JSON, without quoting it', () => {
    const cause = (text: string) => checkJson(text, { maxDepth: 3 });
    for (const text of ['', '{"pin":1,}', '\uFEFF{}', '{} {}', '// pin\n1', '01', '"\n"']) {
      assert.equal(cause(text), 'it is not valid JSON');
    }
    assert.equal(cause('{"pin":1,"\\u0070in":2}'), 'an object has the same key twice');
    for (const text of ['"\ud800"', '["\\uD800"]', '{"\\udc00":1}']) assert.match(cause(text), /lone surrogate/);
    for (const depth of [4, 200_000]) assert.match(cause(nested(depth)), /deeper than 3/);
    for (const text of [nested(3), '"\\ud83d\\ude00"', '"\\\\ud800"', '[{"a":1},{"a":1}]', ' 1e999 ']) {
      assert.equal(cause(text), undefined);
    }
    assert.equal(checkJson(nested(200_000), { maxDepth: Infinity }), undefined);
  });

  it('locates by pointer, keeping numbers as sent', () => {
    const text = '\uFEFF{"a/b": {"~1": 9007199254740993}, "k": "x\\\\", "\\u006b": [1.50, {"": null}]}';
    assert.deepEqual(values(text, '/a~1b/~01'), ['9007199254740993']);
    assert.deepEqual(values(text, '/k'), ['x\\', '[1.50, {"": null}]']);
    assert.deepEqual(values(text, '/k/*/', '/k/0', '/k/00', '/absent'), ['1.50', 'null']);
    assert.deepEqual(locate(' ["a"]', ['/*']), [
      { pointer: '/*', key: '0', start: 2, end: 5, value: 'a', isString: true },
    ]);
    assert.deepEqual(values('7', ''), ['7']);
    for (const bad of ['{"k":1', nested(513)])
      assert.deepEqual([locate(bad, ['/k']), omit(bad, ['/k'])], [undefined, undefined]);
  });

  it('omits members and leaves every other byte', () => {
    assert.equal(omit('{ "k":1, "id": 1.0e3 ,"k":[2] }', ['/k', '/k/0']), '{ "id": 1.0e3 }');
    assert.equal(omit('[{"a":1,"b":2},{"a":3}]', ['/*/a']), '[{"b":2},{}]');
    assert.equal(omit('{"a":1}', ['']), 'null');
  });

  it('agrees with JSON.parse on any document', () => {
    const list = fc.array(fc.tuple(fc.jsonValue({ maxDepth: 3 }), fc.boolean()));
    const property = fc.property(list, fc.nat(2), (entries, indent) => {
      const write = (kept: typeof entries) =>
        JSON.stringify(
          kept.map(([value]) => value),
          null,
          indent,
        );
      const text = write(entries);
      const pointers = entries.flatMap(([, keep], index) => (keep ? [] : [`/${index}`]));
      assert.deepEqual(JSON.parse(omit(text, pointers)), JSON.parse(write(entries.filter(([, keep]) => keep))));
      assert.deepEqual(
        locate(text, ['/*']).map(({ start, end }) => JSON.parse(text.slice(start, end))),
        JSON.parse(text),
      );
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });

  it("lists an object's members as source text", () => {
    assert.deepEqual(
      [...members(' {"a": "\\u0041", "b": [1 ]}')],
      [
        ['a', '"\\u0041"'],
        ['b', '[1 ]'],
      ],
    );
    assert.equal(members('[1]').size, 0);
  });
});
