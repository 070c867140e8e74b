import assert from 'node:assert/strict';
import { CopyFinder } from '../../src/redaction/copies.js';
import { replaceSpans } from '../../src/redaction/spans.js';

const marked = (text: string, ...values: string[]) =>
  replaceSpans(
    text,
    new CopyFinder(values).find(text).map((copy) => ({ ...copy, text: `<${copy.index}>` })),
  );

describe('finding copies', () => {
  it('sees through spacing, hyphens and case, either way round', () => {
    const [plain, spaced] = ['DE89370400440532013000', 'de89 3704\u00a00044-0532\u20130130\u200b\n00'];
    assert.equal(marked(`Pay ${spaced}.`, 'other value', plain), 'Pay <1>.');
    assert.equal(marked(`Pay ${plain} now`, spaced), 'Pay <0> now');
    assert.equal(marked('HAUPTSTRASSE 5, Mu\u0308nchen-Ost', 'Hauptstraße 5', 'München Ost'), '<0>, <1>');
  });

  it('tells apart values that begin or end alike', () => {
    const values = Array.from({ length: 300 }, (_, index) => `account${1000 + index}ending`);
    assert.equal(
      marked('account1007ending account1300ending account1299ending', ...values),
      '<7> account1300ending <299>',
    );
  });

  it('joins copies that overlap, and keeps apart those that touch', () => {
    assert.equal(marked('abcdefghijklm', 'abcdefgh', 'efghijklm'), '<1>');
    assert.equal(marked('abababababab', 'abababab'), '<0>');
    assert.equal(marked('abcdefghabcdefgh', 'abcdefgh'), '<0><0>');
  });

  it('takes a short value only as a whole word', () => {
    assert.equal(marked('4821 PIN4821 48-21 148213 NDgyMQ== ndgymq', '4821'), '<0> PIN<0> <0> 148213 <0> ndgymq');
    assert.equal(marked('an answer, %61n', 'an'), '<0> answer, <0>');
    assert.equal(marked('请找王伟先生', '王伟'), '请找<0>先生');
    assert.equal(marked('xabsentx, tabs entered', 'absent'), 'x<0>x, tabs entered');
    assert.equal(marked('a -_- b', '', '-_-'), 'a <1> b');
  });

  it('is not misled by what only looks like an escape', () => {
    assert.equal(marked('100%41c9e7d2b6', '41c9e7d2b6'), '100%<0>');
    assert.equal(marked('&#9999999; &nope; %ff \\q', 'unrelated'), '&#9999999; &nope; %ff \\q');
  });

  it('finishes on a text that is nearly a copy everywhere', () => {
    const [run, text] = ['a'.repeat(20_000), 'a'.repeat(500_000)];
    assert.equal(marked(text, run), '<0>');
    assert.equal(marked(text, `${run}b${run}`), text);
  });
});
