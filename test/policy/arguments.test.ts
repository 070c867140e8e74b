import assert from 'node:assert/strict';
import fc from 'fast-check';
import { checkArguments } from '../../src/policy/arguments.js';
import { policyWith, type OperationSpec } from '../gateway/policies.js';

function checker(spec: OperationSpec) {
  const policy = policyWith(spec);
  const check = (json: string) => checkArguments(policy, policy.operations.call, json);
  const refuses = (json: string, message: RegExp, reason = 'ARGUMENTS_INVALID') =>
    assert.throws(() => check(json), { reason, message }, json);
  return { check, refuses };
}

describe('checkArguments', () => {
  it('refuses text that is too large, too deep, ambiguous or not an object', () => {
    const { refuses } = checker({});
    refuses(JSON.stringify({ a: 'é'.repeat(40_000) }), /65536 bytes/, 'LIMIT_EXCEEDED');
    refuses(`{"a":${'['.repeat(20_000)}${']'.repeat(20_000)}}`, /deep|nest/, 'LIMIT_EXCEEDED');
    refuses('{"a":1,"\\u0061":2}', /twice|duplicate|repeat/);
    for (const text of ['', '{', '{"a":1,}', '[]', 'null', '{"a":1e999}']) refuses(text, /./);
  });

  it('names the rule that failed and quotes no value', () => {
    const { check, refuses } = checker({
      schema: {
        properties: { amount: { maximum: 100 }, to: { enum: ['ann'] }, tags: { additionalProperties: { const: 1 } } },
        required: ['amount'],
        additionalProperties: false,
      },
    });
    refuses('{"amount":101}', /amount.* must be <= 100/);
    refuses('{}', /required property 'amount'/);
    for (const json of [
      '{"amount":1,"to":"hunter2"}',
      '{"amount":1,"hunter2":1}',
      '{"amount":1,"tags":{"hunter2":2}}',
    ]) {
      assert.throws(
        () => check(json),
        (error: any) => error.reason === 'ARGUMENTS_INVALID' && !error.message.includes('hunter2'),
      );
    }
  });

  it('lets no number round its way past the schema, and passes long ones on exactly', () => {
    const properties = {
      cap: { maximum: 100 },
      floor: { minimum: 0 },
      id: { type: 'integer' },
      safe: { maximum: 2 ** 53 },
      only: { const: 2 ** 53 },
    };
    const { check, refuses } = checker({ schema: { properties } });
    refuses('{"cap":100.00000000000000000001}', /cap/);
    refuses('{"cap":10000000000000000000001e-20}', /cap/);
    refuses('{"floor":-1e-999}', /floor/);
    refuses('{"id":1.00000000000000000001}', /id/);
    refuses('{"id":9007199254740993.5}', /fraction/);
    refuses('{"safe":9007199254740993}', /safe/);
    refuses('{"only":9007199254740993}', /only/);
    const json = '{"cap":99.99999999999999999999,"id":18446744073709551615,"floor":0.0e5,"note":"1e999"}';
    assert.equal((check(json).json as string[]).join(''), json);
  });

  it('agrees with exact arithmetic about a bound', () => {
    const { check, refuses } = checker({ schema: { properties: { n: { minimum: -5, maximum: 2 ** 60 } } } });
    const scale = 10n ** 20n;
    const property = fc.property(fc.bigInt(-1000n, 1000n), (offset) => {
      const json = `{"n":${-5n * scale + offset}e-20}`;
      if (offset >= 0n) check(json);
      else refuses(json, />= -5/);
    });
    fc.assert(property, { seed: 1 });
  });

  it('refuses a name that a case-blind server would take for a declared one', () => {
    const item = { properties: { amount: { maximum: 100 } } };
    const { check, refuses } = checker({ schema: { properties: { ...item.properties, lines: { items: item } } } });
    refuses('{"amount":1,"Amount":9999}', /case/);
    refuses('{"lines":[{"AMOUNT":9999}]}', /case/);
    check('{"amount":1,"other":2}');
  });

  it('keeps a path argument within one literal segment', () => {
    const { check, refuses } = checker({ request: { path: '/users/{id}/é' } });
    const path = (id: unknown) => check(JSON.stringify({ id })).path;
    assert.equal(path('a?x=1#b'), '/users/a%3Fx%3D1%23b/%C3%A9');
    assert.equal(path('%2e%2e'), '/users/%252e%252e/%C3%A9');
    assert.equal(path('%252e'), '/users/%25252e/%C3%A9');
    assert.equal(path('group/project'), '/users/group%2Fproject/%C3%A9');
    assert.equal(path('{id}$&'), '/users/%7Bid%7D%24%26/%C3%A9');
    assert.equal(check('{"id":9007199254740993}').path, '/users/9007199254740993/%C3%A9');
    for (const id of ['..', '.', '', '../../admin', 'a\\..\\b', '..;', null, ['a'], undefined]) {
      refuses(JSON.stringify({ id }), /"id"/);
    }
    refuses('{"id":"\\ud800"}', /Unicode|surrogate/);
    checker({ request: { path: '/files/{name}.{type}' } }).refuses('{"name":"","type":""}', /"name"/);
  });

  it('keeps a header argument within one value', () => {
    const { check, refuses } = checker({ request: { headers: { 'X-Note': 'note {note}', Accept: 'text/csv' } } });
    assert.deepEqual(check('{"note":"é: b"}').headers, { 'x-note': 'note é: b', accept: 'text/csv' });
    assert.deepEqual(check('{}').headers, { accept: 'text/csv' });
    for (const note of ['a\r\nx-admin: 1', 'a\n', '\0']) refuses(JSON.stringify({ note }), /header "X-Note"/);
  });

  it('spreads lists and objects over a query or a form', () => {
    const { check, refuses } = checker({ request: { body: 'form', query: ['tag'] } });
    const draft = check('{"tag":["a",2],"n":1000000e-4,"no":null,"meta":{"a":true},"lines":[{"id":9007199254740993}]}');
    assert.deepEqual(draft.query.flat(), ['tag', 'a', 'tag', '2']);
    assert.deepEqual(draft.form.flat(), ['n', '100', 'meta[a]', 'true', 'lines[0][id]', '9007199254740993']);
    refuses('{"meta":{"a][b":1}}', /bracket/);
  });

  it('writes an exponent out in a query or a form, and loses no digit', () => {
    const { check, refuses } = checker({ request: { body: 'form' } });
    const { form } = check('{"n":[9e-7,-1.25E1,9007199254740993e0,1e21,0e9]}');
    assert.deepEqual(
      form.map(([, value]) => value),
      ['0.0000009', '-12.5', '9007199254740993', `1${'0'.repeat(21)}`, '0'],
    );
    refuses('{"n":1e-999999}', /too small/);
  });

  it('lets no argument sit where a secret goes', () => {
    const json = checker({ inject: [{ secret: 'iban', as: 'json', pointer: '/payee/iban' }] });
    for (const text of ['{"payee":{"iban":"x"}}', '{"payee":{"IBAN":1}}', '{"Payee":{}}', '{"payee":"x"}']) {
      json.refuses(text, /secret/);
    }
    const fill = (text: string) => json.check(text).json.map((part) => (typeof part === 'string' ? part : '"S"'));
    assert.equal(fill('{"payee":{"n":1.50}}').join(''), '{"payee":{"n":1.50,"iban":"S"}}');
    assert.equal(fill('{"__proto__":1}').join(''), '{"__proto__":1,"payee":{"iban":"S"}}');

    for (const as of ['query', 'form']) {
      const { refuses } = checker({
        request: { body: 'form', query: ['Key'] },
        inject: [{ secret: 'key', as, name: 'key' }],
      });
      for (const text of ['{"key":"x"}', '{"Key":"x"}', '{"key":{"a":1}}', '{"key[]":"x"}']) refuses(text, /secret/);
    }
  });

  it('puts a secret into an element of a list that the arguments give', () => {
    const { check, refuses } = checker({ inject: [{ secret: 'iban', as: 'json', pointer: '/to/0/iban' }] });
    const text = check('{"to":[{"n":1},2]}').json.map((part) => (typeof part === 'string' ? part : '"S"'));
    assert.equal(text.join(''), '{"to":[{"n":1,"iban":"S"},2]}');
    refuses('{"to":[]}', /secret/);
  });
});
