import assert from 'node:assert/strict';
import { Ajv } from 'ajv';
import fc from 'fast-check';
import { KeyRing } from '../../src/core/keys.js';
import { generateKey } from '../../src/core/key-generation.js';
import { UsageError } from '../../src/core/errors.js';
import { parseYaml } from '../../src/core/yaml-file.js';
import { policyDigest, signBundle, verifyBundle } from '../../src/policy/bundle.js';
import { policyJsonSchema } from '../../src/policy/file/schema.js';
import { createAjv } from '../../src/policy/json-schema.js';
import { compileStarter, compileText, STARTER, starterWith } from './starter.js';

const tool = (file: any) => file.tools.payments;
const get = (file: any) => tool(file).operations.get_invoice;
const pay = (file: any) => tool(file).operations.create_payment;
const inject = (operation: any, injection: object) =>
  (operation.inject ??= []).push({ secret: 'payments-key', ...injection });
function withCapture(file: any) {
  file.secrets.session = { from: 'capture' };
  file.grants.session = { ...file.grants.payee, secret: 'session' };
  pay(file).inject.push({ secret: 'session', as: 'header', name: 'X-Session' });
  get(file).result.capture = { '/token': 'session' };
}

type Case = [edit: (file: any) => unknown, message: RegExp];
const REFUSED: Record<string, Case> = {
  '[T13] overlapping fates': [(f) => f.edges[0].keep.push('iban'), /"iban" is also under keep/],
  'an unknown key': [(f) => (f.edges[0].tombstones = []), /not a known key\n +did you mean "tombstone"/],
  'an unknown label on an edge': [(f) => (f.edges[0].remove = ['ibn']), /did you mean "iban"/],
  'a demoted source kind': [(f) => (f.edges[0].demote.tool_result = 'payee'), /source kind cannot be demoted/],
  'a demotion with no trusted source': [(f) => (f.labels.iban.demoteFrom = []), /no source is trusted for "iban"/],
  'an undeclared credential demotion': [(f) => (f.edges[0].demote.credential = 'payee'), /no source is trusted/],
  'demotion from what the model wrote': [
    (f) => (f.labels.iban.demoteFrom = ['assistant_turn']),
    /no source "assistant_turn"/,
  ],
  'a demotion to a managed secret': [(f) => (f.edges[0].demote.iban = 'make-payment'), /is from manager/],
  'a demotion to an unlisted grant': [(f) => (f.edges[1].demote = { iban: 'payee' }), /"report" does not list "payee"/],
  'a kept kind that cannot arrive': [
    (f) => f.edges[1].keep.push('tool_result'),
    /tool_result may not exist in "report"/,
  ],
  'a tombstone that cannot arrive': [(f) => (f.edges[1].tombstone = ['tool_result']), /may not exist in "report"/],
  'a summary that cannot arrive': [(f) => (f.edges[0].summary = 'redacted_summary'), /may not exist in "pay"/],
  'a carried grant unknown ahead': [(f) => (f.edges[0].carry = ['read-invoices']), /"pay" does not list/],
  'a carried grant unknown behind': [(f) => (f.edges[0].carry = ['payee']), /"research" does not list/],
  'a fate for handles': [(f) => f.edges[0].keep.push('secret_broker_handle'), /cannot be given a fate\n.*carry/],
  'a fate for instructions': [(f) => (f.edges[0].remove = ['safety_invariant']), /cannot be given a fate/],
  'a second edge': [(f) => f.edges.push(f.edges[0]), /second edge from research to pay/],
  'an edge to nowhere': [(f) => (f.edges[1].to = 'constructor'), /no phase "constructor"/],
  'an unknown first phase': [(f) => (f.initialPhase = 'Research'), /did you mean "research"/],
  'a label named as a kind': [(f) => (f.labels.tool_result = {}), /name of a source kind/],
  'a grant of an unknown secret': [(f) => (f.grants.payee.secret = 'toString'), /no secret "toString"/],
  'a grant for an unknown audience': [(f) => (f.grants.payee.tool = 'bank'), /no tool "bank"/],
  'a grant for an unknown operation': [(f) => (f.grants.payee.operations = ['refund']), /no operation "refund"/],
  "a grant for another tool's operation": [
    (f) => ((f.tools.bank = { ...tool(f), operations: {} }), (f.grants.payee.tool = 'bank')),
    /belongs to "payments", not "bank"/,
  ],
  'a grant that is never injected': [
    (f) => f.grants.payee.operations.push('get_invoice'),
    /does not inject "payee-iban"/,
  ],
  'an operation short of a secret': [(f) => (f.phases.pay.grants = ['payee']), /also needs "payments-key"/],
  'a grant that nothing fills': [(f) => delete f.edges[0].demote, /"payee" can never get a value/],
  'tools without turns': [(f) => (f.phases.research.sourceKinds = ['tool_result']), /lacks assistant_turn/],
  'a held result with no place': [(f) => (get(f).result.visibility = 'held'), /lacks tool_result_temp/],
  'a local result with no place': [
    (f) => ((f.localTools = { sum: {} }), (f.phases.report.localTools = ['sum'])),
    /lacks tool_result/,
  ],
  'a local tool named as an operation': [(f) => (f.localTools = { get_invoice: {} }), /has this name too/],
  'one operation name in two tools': [(f) => (f.tools.bank = tool(f)), /operation of this name too/],
  'an unknown field label': [(f) => (get(f).result.fields['/x'] = 'pin'), /no label "pin"/],
  'a capture into a demotion': [(f) => (get(f).result.capture = { '/token': 'payee' }), /is from demotion/],
  'a capture that the phase lacks': [withCapture, /captures into "session", which is not listed/],
  'too many grants': [(f) => (f.limits.maxGrants = 1), /more than limits.maxGrants/],
  'too few handles': [(f) => (f.limits.maxHandles = 31), /more than maxHandles/],
  'instructions that do not fit': [(f) => (f.context.maxTokens = 200), /pay.instructions: .*no room for a message/],
  'a minimum above the version': [(f) => (f.minimumVersion = 2), /would stop every task/],
  'a limit of zero': [(f) => (f.limits.leaseLifetime = '0s'), /longer than zero/],
  'a tenant that climbs': [(f) => (f.tenants = ['..']), /tenants\[0\]: must be/],
  'a tenant twice': [(f) => f.tenants.push('acme'), /listed twice/],
  'a bad name': [(f) => (f.labels['my label'] = {}), /labels."my label": must be a letter/],
  'an unknown schema keyword': [(f) => (get(f).arguments.properties.id.maxLenght = 1), /did you mean "maxLength"/],
  'an unknown type': [(f) => (get(f).arguments.properties.id.type = 'text'), /properties.id.type: must be/],
  'a pattern beyond RE2': [(f) => (get(f).arguments.properties.id.pattern = '(?=a)'), /RE2/],
  'an asynchronous schema': [(f) => (get(f).arguments.$async = true), /not supported/],
  'a remote schema': [(f) => (get(f).arguments.$ref = 'other.json'), /can't resolve/],
  'an undeclared required argument': [(f) => pay(f).arguments.required.push('amout'), /did you mean "amount"/],
  'an unknown path argument': [(f) => (get(f).path = '/invoices/{ids}'), /no argument "ids"/],
  'an optional path argument': [(f) => delete get(f).arguments.required, /"id" is optional/],
  'an unknown query argument': [(f) => (get(f).query = ['page']), /no argument "page"/],
  'an unknown header argument': [(f) => (get(f).headers = { 'X-Page': '{page}' }), /no argument "page"/],
  'a stray brace': [(f) => (get(f).path = '/invoices/{id'), /stray brace/],
  'a Host header': [(f) => (get(f).headers = { Host: '{id}' }), /sets the header host itself/],
  'a missing method': [(f) => delete pay(f).method, /method: is missing/],
  'a GET with a body': [(f) => (get(f).body = 'json'), /GET request has no body/],
  'HTTP settings for MCP': [(f) => (tool(f).protocol = 'mcp'), /does not apply to an mcp tool/],
  'an operation with no secret': [(f) => delete tool(f).inject, /injects no secret/],
  'two authorizations': [
    (f) => inject(get(f), { as: 'header', name: 'AUTHORIZATION' }),
    /authorization is already taken/,
  ],
  'an injection over a header': [(f) => inject(pay(f), { as: 'header', name: 'idempotency-key' }), /already taken/],
  'an injection over the query': [
    (f) => ((get(f).query = ['id']), inject(get(f), { as: 'query', name: 'id' })),
    /taken by an argument/,
  ],
  'an injection over an argument': [(f) => inject(pay(f), { as: 'json', pointer: '/amount' }), /is also an argument/],
  'an injection inside another': [(f) => inject(pay(f), { as: 'json', pointer: '/iban/x' }), /overlaps another/],
  'an injection into no body': [(f) => inject(get(f), { as: 'json', pointer: '/key' }), /needs a json body/],
  'a form field in JSON': [(f) => inject(pay(f), { as: 'form', name: 'key' }), /needs a form body/],
  'a plaintext token URL': [
    (f) => Object.assign(tool(f).inject[0], { as: 'oauth2', clientId: 'a', tokenUrl: 'http://auth.example/token' }),
    /tokenUrl: would send secrets in plain text/,
  ],
  'roots that are not certificates': [(f) => (tool(f).ca = 'ca.pem'), /must be PEM/],
};

const REFUSED_VALUES: [what: string, set: (file: any, value: string) => unknown, values: string[], message: RegExp][] =
  [
    [
      'URLs',
      (f, url) => (tool(f).url = url),
      [
        'http://api.example',
        'http://127.0.0.1.example',
        'http://localhost.example',
        'https://a:b@api.example',
        'https://@api.example',
        'https://api.example?',
        'https://api.example/#a',
        'https://api.example/a/%2e%2e',
        'ftp://api.example',
        'api.example',
        'https://api.example\\a',
        'https://{tenant}.example',
      ],
      /payments.url: /,
    ],
    [
      'paths',
      (f, path) => (pay(f).path = path),
      ['a', '//a', '/a/../b', '/%2E%2e', '/a?b=1', '/a b', '/a#b', '/a\\b'],
      /path: must/,
    ],
    [
      'secret paths',
      (f, path) => (f.secrets['payments-key'].path = path),
      ['../a', '/a', 'a/../b', 'a//b', 'a\\b', '{task}', '%2e%2e/a'],
      /cannot climb/,
    ],
    [
      'empty matches',
      (f, pattern) => (f.detectors.iban.pattern = pattern),
      ['', 'a*', '\\b', 'a|\\B', '^', '(?m)$', 'x?\\b'],
      /can match empty/,
    ],
    ['patterns', (f, pattern) => (f.detectors.iban.pattern = pattern), ['(', '(a)\\1', '(?<=a)b'], /patterns are RE2/],
  ];

describe('the policy compiler', () => {
  it('compiles the starter, with defaults for shapes', async () => {
    const { operations, edges, grants, labels, detectCredentials } = await compileText(STARTER);
    assert.deepEqual(
      operations['create_payment']?.inject.map(({ as }) => as),
      ['bearer', 'json'],
    );
    assert.deepEqual(
      Object.values(operations).map(({ request }: any) => request.body),
      ['json', 'none'],
    );
    assert.equal(operations['get_invoice']?.arguments['additionalProperties'], false);
    assert.deepEqual({ ...edges[0]?.fates }, { iban: 'demote', user_request: 'keep' });
    assert.equal(grants['payee']?.tool, 'payments');
    assert.equal(grants['payee']?.lifetime, 900_000);
    assert.equal(labels['iban']?.description, "The payee's account number");
    assert.equal(detectCredentials, true);
  });

  it('gives one digest however the file is written', async () => {
    const forms = [
      `\uFEFF${STARTER.replaceAll('\n', '\r\n')}`,
      JSON.stringify(Object.fromEntries(Object.entries(parseYaml(STARTER, '').value as object).toReversed())),
      STARTER.replace('timeout: 10s', 'timeout: 10000ms')
        .replace('4MiB', '4194304')
        .replace('takenBy: orchestrator', ''),
      STARTER.replace('make-payment: {', 'make-payment: &once {').replace(
        /payee: \{ secret.*/,
        'payee: { <<: *once, secret: payee-iban }',
      ),
    ];
    const digest = policyDigest(await compileText(STARTER));
    for (const form of forms) assert.equal(policyDigest(await compileText(form)), digest);
    assert.notEqual(policyDigest(await compileText(STARTER.replace('uses: 20', 'uses: 21'))), digest);
  });

  it('[R3, P4] has no default for any limit', async () => {
    for (const section of ['context', 'limits', 'laneLifetimes']) {
      for (const key of Object.keys(starterWith()[section]).filter((each) => each !== 'pinFirstRequest')) {
        await assert.rejects(
          compileStarter((file) => delete file[section][key]),
          new RegExp(`${section}.${key}: is missing`),
        );
      }
    }
  });

  it('accepts captures, carried grants, demoted credentials, MCP and secrets inside an argument', async () => {
    const policy = await compileStarter((file) => {
      withCapture(file);
      file.phases.research.grants.push('session', 'make-payment', 'payee');
      file.phases.pay.grants.push('session');
      file.edges[0].carry = ['session'];
      file.edges.push({ from: 'pay', to: 'research', demote: { credential: 'payee' } });
      file.labels.credential = { demoteFrom: ['user_request'] };
      pay(file).arguments.properties.payee = { type: 'object', properties: { name: { type: 'string' } } };
      pay(file).inject[0].pointer = '/payee/iban';
      file.tools.search = {
        ...tool(file),
        protocol: 'mcp',
        url: 'https://mcp.example/mcp',
        operations: { find: { description: 'Find' } },
      };
    });
    assert.deepEqual(policy.operations['find']?.request, { protocol: 'mcp', name: 'find' });
    assert.equal(policy.edges[2]?.demoteTo['credential'], 'payee');
  });

  for (const [name, [edit, message]] of Object.entries(REFUSED)) {
    it(name.replace(/^(\[.*\] )?/, '$1refuses '), () =>
      assert.rejects(compileStarter(edit), { name: 'UsageError', message }),
    );
  }
  for (const [what, set, values, message] of REFUSED_VALUES) {
    it(`refuses unsafe ${what}`, async () => {
      for (const value of values)
        await assert.rejects(
          compileStarter((file) => set(file, value)),
          message,
          value,
        );
    });
  }

  it('reports all mistakes at once, each at its line', async () => {
    const text = STARTER.replace('grants: [read-invoices]', 'grants: [read-invoice]').replace(
      'label: iban',
      'label: ibam',
    );
    const lineOf = (part: string) => text.split('\n').findIndex((line) => line.includes(part)) + 1;
    const expected = `^2 problems.*\npolicy.yaml:${lineOf('[read-invoice]')}:.*\n.*"read-invoices"\\?\npolicy.yaml:${lineOf('ibam')}:`;
    await assert.rejects(compileText(text), { message: new RegExp(expected) });
  });

  it('compiles 500 tools', async () => {
    const policy = await compileStarter((file) => {
      for (let index = 0; index < 500; index++) {
        file.tools[`tool${index}`] = { ...tool(file), operations: { [`get${index}`]: get(file) } };
        file.grants[`grant${index}`] = { ...file.grants['read-invoices'], operations: [`get${index}`] };
        file.phases.research.grants.push(`grant${index}`);
      }
      Object.assign(file.limits, { maxGrants: 512, maxHandles: 512 });
    });
    assert.equal(Object.keys(policy.operations).length, 502);
    assert.equal(policy.grants['grant499']?.tool, 'tool499');
  });

  it('matches each argument pattern on its own, without backtracking', () => {
    const validate = createAjv().compile({ properties: { a: { pattern: '^(a+)+$' }, b: { pattern: '^\\u0062$' } } });
    assert.equal(validate({ a: 'aaa', b: 'b' }), true);
    assert.equal(validate({ b: 'a' }), false);
    assert.equal(validate({ a: `${'a'.repeat(10_000)}!` }), false);
  });

  it('has a JSON Schema that takes the starter and refuses an unknown key', () => {
    const validate = new Ajv({ strict: false, validateFormats: false }).compile(policyJsonSchema());
    assert.equal(validate(starterWith()), true, JSON.stringify(validate.errors));
    assert.equal(validate(starterWith((file) => (get(file).metod = 'GET'))), false);
  });
});

describe('the policy compiler, fuzzed', () => {
  const numRuns = Number(process.env['FUZZ_RUNS'] ?? 300);
  const trust = { issuer: 'i', audience: 'a', keys: new KeyRing([generateKey('policy')]) };

  /** Any input is refused with a printable message, or gives a policy that comes out of a bundle unchanged. */
  async function holds(text: string) {
    const policy = await compileText(text).catch((error) => {
      assert.ok(error instanceof UsageError, error);
      assert.doesNotMatch(error.message, /(?!\n)[\p{Cc}\p{Cf}]/u);
    });
    if (!policy) return;
    const verified = verifyBundle(signBundle(policy, { ...trust, lifetimeMs: 1, now: 0 }, trust.keys), trust, 0);
    assert.deepEqual(verified, { ...verified, ...policy, digest: policyDigest(policy) });
  }

  it('survives edits to the text', () => {
    const base = STARTER.replace('o200k_base', 'utf8_bytes');
    const piece = fc.oneof(
      fc.string({ unit: 'binary', maxLength: 4 }),
      fc.constantFrom(
        '&a ',
        '*a',
        '<<: ',
        '? ',
        '- ',
        ': ',
        '\n',
        '---\n',
        '{',
        '[',
        ']',
        '}',
        '"',
        '|',
        '!',
        '%',
        '\t',
        '#',
      ),
    );
    const edits = fc.array(fc.tuple(fc.nat(base.length), fc.nat(12), piece), { minLength: 1, maxLength: 3 });
    const apply = (text: string, [at, cut, insert]: [number, number, string]) =>
      text.slice(0, at) + insert + text.slice(at + cut);
    return fc.assert(
      fc.asyncProperty(edits, (list) => holds(list.reduce(apply, base))),
      { seed: 2, numRuns },
    );
  });

  it('survives edits to the data', () => {
    const entries = (value: any): [any, string][] =>
      value && typeof value === 'object'
        ? Object.keys(value).flatMap((key) => [[value, key], ...entries(value[key])] as any)
        : [];
    const all = entries(starterWith());
    const own = fc.constantFrom(
      ...all.flatMap(([holder, key]) => [key, holder[key]]),
      'constructor',
      'toString',
      undefined,
    );
    const value = fc.oneof({ arbitrary: own, weight: 3 }, fc.jsonValue({ maxDepth: 2 }));
    const edits = fc.array(fc.tuple(fc.nat(all.length - 1), value, fc.boolean()), { minLength: 1, maxLength: 2 });
    const property = fc.asyncProperty(edits, (list) => {
      const file = starterWith();
      const places = entries(file);
      for (const [index, replacement, rename] of list) {
        const [holder, key] = places[index] as [any, string];
        if (rename && typeof replacement === 'string' && !Array.isArray(holder)) holder[replacement] = holder[key];
        else holder[key] = structuredClone(replacement);
      }
      return holds(JSON.stringify(file));
    });
    return fc.assert(property, { seed: 3, numRuns });
  });
});
