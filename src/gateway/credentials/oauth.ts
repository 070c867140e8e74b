// The client credentials grant of RFC 6749 section 4.4.
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import { sha256 } from '../../core/digest.js';
import { fail, toPhaselockError } from '../../core/errors.js';
import { Secret } from '../../core/secret.js';
import type { Injection } from '../../policy/policy.js';
import { encodePairs, FORM_TYPE, percentEncode } from '../../policy/request-encoding.js';
import { readText } from '../egress/decode.js';
import type { Egress, Route } from '../egress/egress.js';
import { isSuccess, Withheld, type RawReply } from '../egress/exchange.js';
import { parseAs } from '../parse.js';

type OAuthClient = Extract<Injection, { as: 'oauth2' }>;

export interface Token {
  readonly value: Secret;
  /** Drops the token, so that the next call fetches another. */
  forget(): void;
}

/** A token of unstated lifetime is kept this long, and no token is used in the last part of its life. */
const UNSTATED_LIFETIME_MS = 5 * 60_000;
const RENEW_AHEAD_MS = 60_000;
const MAX_TOKEN_REPLY_BYTES = 64 * 1024;

const tokenReply = z.object({
  access_token: z.string().regex(/^[!-~]+$/),
  token_type: z
    .string()
    .regex(/^bearer$/i)
    .optional(),
  expires_in: z.coerce.number().nullish(),
});
// Section 5.2. Anything else that the server says may quote the secret.
const errorReply = z.object({
  error: z.enum([
    'invalid_request',
    'invalid_client',
    'invalid_grant',
    'invalid_scope',
    'unauthorized_client',
    'unsupported_grant_type',
  ]),
});

/** Section 2.3.1: both halves are form-encoded first. */
export const clientCredential = ({ clientId }: OAuthClient, secret: string): string =>
  btoa(`${percentEncode(clientId)}:${percentEncode(secret)}`);

export class OAuthTokens {
  /** Holds a fetch from its start, so that parallel calls share it. */
  readonly #tokens = new LRUCache<string, { token: Promise<Token>; renewAt: number }>({ max: 10_000 });

  constructor(private readonly egress: Egress) {}

  /** `route` is the tool's. A token is shared only by calls that agree on all four arguments. */
  get(tenant: string, route: Route, client: OAuthClient, secret: Secret): Promise<Token> {
    const key = sha256(
      JSON.stringify([tenant, route.tool, route.clientCertificate?.reveal(), client, secret.reveal()]),
    );
    const known = this.#tokens.get(key);
    if (known && performance.now() < known.renewAt) return known.token;

    const asked = performance.now();
    const forget = () => void (entry.renewAt = 0);
    const token = this.#fetch(route, client, secret.reveal()).then(({ value, lifetime }) => {
      entry.renewAt = asked + lifetime - Math.min(lifetime / 2, RENEW_AHEAD_MS);
      return { value, forget };
    });
    const entry = { token, renewAt: Infinity };
    token.catch(forget);
    this.#tokens.set(key, entry);
    return token;
  }

  async #fetch(route: Route, client: OAuthClient, secret: string): Promise<{ value: Secret; lifetime: number }> {
    const reply = await this.#ask(route, client, secret);
    const body = await readText(reply, MAX_TOKEN_REPLY_BYTES);
    const text = body instanceof Withheld ? '' : body.text;
    if (!isSuccess(reply)) {
      const code = parseAs(errorReply, text)?.error;
      const passing = reply.status >= 500 || reply.status === 408 || reply.status === 429;
      const said = `the token endpoint answered ${reply.status}${code ? ` (${code})` : ''}`;
      fail(passing ? 'SECRET_UNAVAILABLE' : 'SECRET_MISSING', said);
    }
    const token = parseAs(tokenReply, text) ?? fail('SECRET_UNAVAILABLE', 'the token endpoint gave no bearer token');
    return { value: new Secret(token.access_token), lifetime: (token.expires_in ?? 0) * 1000 || UNSTATED_LIFETIME_MS };
  }

  async #ask(route: Route, client: OAuthClient, secret: string): Promise<RawReply> {
    const { origin, pathname, search } = new URL(client.tokenUrl);
    const headers: Record<string, string> = { accept: 'application/json', 'content-type': FORM_TYPE };
    const form: [string, string][] = [['grant_type', 'client_credentials']];
    if (client.scope) form.push(['scope', client.scope]);
    if (client.audience) form.push(['audience', client.audience]);
    if (client.clientAuth === 'body') form.push(['client_id', client.clientId], ['client_secret', secret]);
    else headers['authorization'] = `Basic ${clientCredential(client, secret)}`;
    const request = { method: 'POST', path: pathname + search, headers, body: encodePairs(form) };
    try {
      return await this.egress.send({ ...route, origin }, request, { maxBytes: MAX_TOKEN_REPLY_BYTES });
    } catch (error) {
      const { reason, message } = toPhaselockError(error);
      fail(reason === 'TOOL_UNAVAILABLE' ? 'SECRET_UNAVAILABLE' : reason, `at the token endpoint, ${message}`);
    }
  }
}
