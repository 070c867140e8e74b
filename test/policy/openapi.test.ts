import assert from 'node:assert/strict';
import { parseYaml } from '../../src/core/yaml-file.js';
import { createAjv } from '../../src/policy/json-schema.js';
import { policyFromOpenApi } from '../../src/policy/openapi/import.js';
import { compileText } from './starter.js';

const ref = (name: string) => ({ $ref: `#/components/schemas/${name}` });
const description = (): any => ({
  openapi: '3.0.3',
  servers: [{ url: 'https://{region}.shop.example/v1', variables: { region: { default: 'eu' } } }],
  security: [{ key: [] }],
  paths: {
    '/orders/{id}': {
      parameters: [{ $ref: '#/components/parameters/id' }],
      get: {
        parameters: [
          { name: 'expand', in: 'query', schema: { type: 'array', items: { type: 'string' } } },
          { name: 'X-Trace', in: 'header', schema: { type: 'string' } },
          { name: 'x-api-key', in: 'header', required: true, schema: { type: 'string' } },
          { name: 'theme', in: 'cookie', schema: { type: 'string' } },
        ],
      },
      put: {
        operationId: 'orders.update',
        summary: 'Change an order',
        requestBody: { content: { 'application/json': { schema: { allOf: [ref('Stored'), ref('Order')] } } } },
      },
    },
  },
  components: {
    parameters: { id: { name: 'id', in: 'path', schema: { type: 'integer', format: 'int64', maximum: 2 ** 63 } } },
    securitySchemes: { key: { type: 'apiKey', in: 'header', name: 'X-API-Key' } },
    schemas: {
      Stored: { type: 'object', required: ['id'], properties: { id: { type: 'integer', readOnly: true } } },
      Order: {
        type: 'object',
        required: ['total'],
        'x-internal': true,
        properties: {
          total: { type: 'number', minimum: 0, exclusiveMinimum: true, example: 5 },
          title: { type: 'string', nullable: true, format: 'password' },
        },
      },
    },
  },
});

const put = (document: any) => document.paths['/orders/{id}'].put;

function importText(edit: (document: any) => unknown, operations = ['orders.update'], options = {}) {
  const document = description();
  edit(document);
  const source = parseYaml(JSON.stringify(document, null, 1), 'shop.json', { roundNumbers: true });
  return policyFromOpenApi(source, operations, { tool: 'shop', ...options });
}
const imported = async (...args: Parameters<typeof importText>) => compileText(await importText(...args));

describe('importing OpenAPI', () => {
  it('turns parameters into arguments, except the one that holds the key', async () => {
    const text = await importText(() => {}, ['GET /orders/{id}']);
    assert.match(text, /^# Left out the optional parameter "theme" .* is a cookie/m);
    const policy = await compileText(text);
    const { request, inject, arguments: schema, safeToRepeat } = policy.operations['get_orders_id'] as any;
    assert.deepEqual(Object.keys(policy.operations), ['get_orders_id']);
    assert.equal(policy.tools['shop']?.url, 'https://eu.shop.example/v1');
    assert.deepEqual(
      [request.query, { ...request.headers }, safeToRepeat],
      [['expand'], { 'X-Trace': '{X-Trace}' }, true],
    );
    assert.deepEqual(Object.keys(schema.properties), ['X-Trace', 'expand', 'id']);
    assert.deepEqual(inject, [{ secret: 'shop-key', as: 'header', name: 'X-API-Key' }]);
  });

  it("keeps the meaning of a 3.0 body's schema", async () => {
    const operation = (await imported(() => {})).operations['orders_update'] as any;
    const validate = createAjv().compile(operation.arguments);
    const verdicts = [{ total: 1 }, { total: 1, title: null }, { total: 0 }, {}, { total: 1, other: 1 }].map((body) =>
      validate({ id: 7, ...body }),
    );
    assert.deepEqual(verdicts, [true, true, false, false, false]);
    assert.equal(operation.safeToRepeat, false);
  });

  it('applies what stands beside a 3.1 reference', async () => {
    const policy = await imported((document) => {
      document.openapi = '3.1.0';
      document.components.schemas.Money = { type: 'number', exclusiveMinimum: 0 };
      document.components.schemas.Order.properties.total = { ...ref('Money'), maximum: 9 };
    });
    const validate = createAjv().compile(policy.operations['orders_update']?.arguments ?? {});
    assert.deepEqual(
      [0, 5, 10].map((total) => validate({ id: 7, total })),
      [false, true, false],
    );
  });

  it('maps security schemes to injections', async () => {
    const oauth = { type: 'oauth2', flows: { clientCredentials: { tokenUrl: '/token' } } };
    const cases: [object, object][] = [
      [{ type: 'http', scheme: 'Bearer' }, { as: 'bearer' }],
      [{ type: 'http', scheme: 'basic' }, { as: 'basic' }],
      [
        { type: 'apiKey', in: 'query', name: 'key' },
        { as: 'query', name: 'key' },
      ],
      [
        { type: 'apiKey', in: 'cookie', name: 'sid' },
        { as: 'header', name: 'Cookie', prefix: 'sid=' },
      ],
      [{ type: 'mutualTLS' }, { as: 'clientCertificate' }],
      [
        oauth,
        {
          as: 'oauth2',
          tokenUrl: 'https://eu.shop.example/token',
          clientId: 'me',
          clientAuth: 'basic',
          scope: 'write',
        },
      ],
    ];
    for (const [scheme, injection] of cases) {
      const edit = (document: any) => {
        document.components.securitySchemes = { key: scheme, digest: { type: 'http', scheme: 'digest' } };
        put(document).security = [{}, { digest: [] }, { key: ['write'] }];
      };
      const policy = await imported(edit, undefined, { clientId: 'me' });
      assert.deepEqual(policy.operations['orders_update']?.inject, [{ secret: 'shop-key', ...injection }]);
    }
  });

  it('writes hidden characters as escapes that read back the same', async () => {
    const summary = 'Change\u001b[2J\u202e\u{e0041} an\norder';
    const text = await importText((document) => (put(document).summary = summary));
    assert.match(text, /^[ -~\n]+$/);
    assert.equal((await compileText(text)).operations['orders_update']?.description, summary);
  });

  const order = (document: any) => document.components.schemas.Order;
  const REFUSED: Record<string, [(document: any) => unknown, RegExp]> = {
    'Swagger 2': [(d) => delete d.openapi, /must be 3.0.x or 3.1.x/],
    'an unknown operation': [(d) => (put(d).operationId = 'orders.updates'), /did you mean "orders.updates"/],
    'a relative server': [(d) => (d.servers = [{ url: '/v1' }]), /no complete URL\n +add --url/],
    'a plaintext server': [(d) => (d.servers = [{ url: 'http://shop.example' }]), /plain text/],
    'no security': [(d) => (put(d).security = []), /no security scheme.*\n +add --bearer/],
    'a reference to another file': [
      (d) => (order(d).properties.a = { $ref: 'a.yaml#/A' }),
      /shop.json:\d+:\d+: .*outside this file/,
    ],
    'a dangling reference': [(d) => (order(d).properties.a = ref('constructor')), /there is nothing at/],
    'a circle of references': [(d) => (d.components.parameters.id = { $ref: '#/components/parameters/id' }), /circle/],
    'a recursive schema': [(d) => (order(d).properties.parent = ref('Order')), /contains itself/],
    'references that multiply': [
      (d) => {
        for (let level = 0; level < 10; level++)
          d.components.schemas[`L${level}`] = { anyOf: Array(9).fill(ref(`L${level + 1}`)) };
        d.components.schemas.L10 = {};
        order(d).properties.a = ref('L0');
      },
      /too large/,
    ],
    'an upload': [(d) => (put(d).requestBody.content = { 'multipart/form-data': {} }), /neither a JSON nor/],
    'a body that is a list': [(d) => (order(d).type = 'array'), /is not an object/],
    'a body of alternatives': [(d) => (order(d).oneOf = [{}]), /has oneOf at its top/],
    'one name for two arguments': [
      (d) => (d.components.schemas.Stored.properties.id.readOnly = false),
      /"id" names two/,
    ],
    'a matrix parameter': [(d) => (d.components.parameters.id.style = 'matrix'), /style that the gateway cannot send/],
  };
  for (const [name, [edit, message]] of Object.entries(REFUSED)) {
    it(`refuses ${name}`, () => assert.rejects(importText(edit), { name: 'UsageError', message }));
  }
});
