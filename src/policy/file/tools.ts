// The part of a policy file that describes secrets, tools and their operations.
import { z } from 'zod';
import { byName, count, headerName, headerText, name, names, pointer, setOf, sizeUpTo, text, wait } from './values.js';

export const secret = z.discriminatedUnion('from', [
  z.strictObject({
    from: z.literal('manager').describe("A mounted file or a Vault entry, by the gateway's configuration."),
    path: text.describe("Relative path. {tenant} stands for the task's tenant."),
    field: text.optional().describe('The member to take, if the secret has several.'),
    version: z.union([count, z.literal('latest')], 'must be a whole number from 1, or latest').default('latest'),
  }),
  z.strictObject({
    from: z
      .enum(['demotion', 'put', 'capture'])
      .describe('An edge demotes it, the agent puts it, or a reply holds it.'),
  }),
]);

const injectedAs = <As extends string, Shape extends z.ZodRawShape>(as: As, shape: Shape) =>
  z.strictObject({ secret: name, as: z.literal(as), ...shape });
const awsName = z.string().regex(/^[a-z0-9-]+$/, 'must be lower-case letters, digits and -');

const injection = z.discriminatedUnion('as', [
  injectedAs('bearer', {}),
  injectedAs('header', { name: headerName, prefix: headerText.optional() }),
  injectedAs('basic', {
    username: z
      .string()
      .regex(/^[^:]*$/, 'cannot hold a colon')
      .optional(),
  }),
  injectedAs('query', { name: text }),
  injectedAs('form', { name: text }),
  injectedAs('json', { pointer }),
  injectedAs('oauth2', {
    tokenUrl: text,
    clientId: text,
    clientAuth: z.enum(['basic', 'body']).default('basic'),
    scope: text.optional(),
    audience: text.optional(),
  }),
  injectedAs('sigv4', { region: awsName, service: awsName }),
  injectedAs('clientCertificate', {}),
]);
const inject = z.array(injection).default([]);

export const resultRules = z.strictObject({
  visibility: z.enum(['model', 'held']).default('model').describe('Neither model nor agent reads a held result.'),
  labels: names.describe('Labels of the whole result.'),
  fields: z.record(pointer, name).default({}).describe('JSON pointer to label. * matches any member or element.'),
});

export const METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE'] as const;
export const HTTP_KEYS = ['method', 'path', 'query', 'headers', 'body', 'idempotencyHeader'] as const;

const operation = z.strictObject({
  description: text.describe('What the model is told about the operation.'),
  method: z.enum(METHODS).optional(),
  path: text.optional().describe("Below the tool's URL. {name} is one argument."),
  query: setOf(text).optional().describe('Arguments that go in the query.'),
  headers: z.record(headerName, headerText).optional().describe('Header name to text with {name} arguments.'),
  body: z.enum(['json', 'form', 'none']).optional().describe('Default: json for POST, PUT and PATCH, otherwise none.'),
  idempotencyHeader: headerName.optional().describe('The header that carries the reservation id.'),
  remoteName: text.optional().describe("The tool's name on an MCP server. Default: the operation's name."),
  arguments: z
    .record(z.string(), z.unknown())
    .default({})
    .describe('JSON Schema 2020-12. Implied: type object, and no properties but those declared.'),
  inject: inject.describe("Where secrets go, besides the tool's own injections."),
  safeToRepeat: z.boolean().default(false).describe('Whether calls may go on after one with an unknown outcome.'),
  result: resultRules
    .extend({
      headers: setOf(headerName.toLowerCase()).default([]).describe('Reply headers that come back.'),
      omit: setOf(pointer).default([]).describe('Fields that are taken out of the reply.'),
      capture: z.record(pointer, name).default({}).describe('JSON pointer to the grant that seals that field.'),
    })
    .prefault({}),
});

export const tool = z.strictObject({
  protocol: z.enum(['http', 'mcp']).default('http'),
  url: text.describe('The origin, with a base path or the MCP endpoint.'),
  ca: z.string().optional().describe("PEM roots that replace the system's."),
  allowPlaintext: z.boolean().default(false).describe('Allows http:// beyond loopback.'),
  allowAddresses: setOf(z.union([z.cidrv4(), z.cidrv6()], 'must be a range like 10.0.0.0/8'))
    .default([])
    .describe('Private ranges that the name may resolve to.'),
  timeout: wait,
  maxReplyBytes: sizeUpTo(8),
  inject: inject.describe('Where secrets go in every operation.'),
  operations: byName(operation),
});

export type ToolEntry = z.output<typeof tool>;
export type OperationEntry = z.output<typeof operation>;
