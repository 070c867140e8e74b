// Puts a call's secrets where its operation says, and keeps the list of what the reply must not show.
import { fail, quote } from '../../core/errors.js';
import type { Secret } from '../../core/secret.js';
import type { Injection, Operation, Tool } from '../../policy/policy.js';
import { encodePairs, fitsHeader, type Pair } from '../../policy/request-encoding.js';
import type { Route } from '../egress/egress.js';
import type { WireRequest } from '../egress/exchange.js';
import { clientCredential, type OAuthTokens, type Token } from './oauth.js';
import type { Unsigned } from './unsigned.js';

const PRIVATE_KEY = /-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)-----END/;

/** A PEM key is also quoted without its armour, or a line at a time. A short last line could be any text. */
function privateKeyParts(pem: string): string[] {
  const lines = PRIVATE_KEY.exec(pem)?.[1]?.trim().split(/\s+/) ?? [];
  return [lines.join(''), ...lines].filter((part) => part.length >= 16);
}

export class Credentials {
  readonly url: URL;
  readonly route: Route;
  /** The secrets, and all that has been derived from them so far. */
  readonly hidden = new Set<string>();
  /** Fields for a form body. */
  readonly form: Pair[] = [];

  readonly #values: ReadonlyMap<string, Secret>;
  readonly #headers: Record<string, string> = {};
  readonly #query: Pair[] = [];
  #token: Token | undefined;

  constructor(
    tool: Tool,
    private readonly operation: Operation,
    values: ReadonlyMap<string, Secret>,
  ) {
    this.#values = values;
    this.url = new URL(tool.url);
    const certificate = operation.inject.find(({ as }) => as === 'clientCertificate');
    this.route = { tool, origin: this.url.origin, clientCertificate: certificate && values.get(certificate.secret) };
    for (const injection of operation.inject) this.#place(injection, this.reveal(injection.secret));
  }

  reveal(secret: string): string {
    return this.#secret(secret).reveal();
  }

  /** Gets the OAuth token, if the operation uses one. */
  async logIn(tokens: OAuthTokens, tenant: string): Promise<void> {
    const client = this.operation.inject.find((injection) => injection.as === 'oauth2');
    if (!client) return;
    this.#token = await tokens.get(tenant, this.route, client, this.#secret(client.secret));
    this.#headers['authorization'] = `Bearer ${this.#hide(this.#token.value.reveal())}`;
  }

  /** Takes note of the tool's status: after a 401, the next call does not offer the same token. */
  answered(status: number): void {
    if (status === 401) this.#token?.forget();
  }

  async authorize(request: Unsigned): Promise<WireRequest> {
    const query = [...request.query, ...this.#query];
    let headers = { 'user-agent': 'phaselock', ...request.headers, ...this.#headers } as Record<string, string>;
    const aws = this.operation.inject.find((injection) => injection.as === 'sigv4');
    if (aws) {
      const { signV4 } = await import('./sigv4.js');
      const signed = await signV4(aws, this.reveal(aws.secret), this.url, { ...request, query, headers });
      headers = signed.headers;
      for (const part of signed.hidden) this.#hide(part);
    }
    const path = query.length > 0 ? `${request.path}?${encodePairs(query)}` : request.path;
    return { method: request.method, path, headers, body: request.body };
  }

  #place(injection: Injection, value: string): void {
    const setHeader = (name: string, text: string) => {
      if (!fitsHeader(text)) {
        const fault = 'has a control character or a space at one end, so it cannot go in a header';
        fail('SECRET_MISSING', `the secret ${quote(injection.secret)} ${fault}`);
      }
      this.#headers[name.toLowerCase()] = text;
    };
    this.#hide(value);
    switch (injection.as) {
      case 'bearer':
        return setHeader('authorization', `Bearer ${value}`);
      case 'header':
        return setHeader(injection.name, `${injection.prefix ?? ''}${value}`);
      case 'basic': {
        const pair = injection.username === undefined ? value : `${injection.username}:${value}`;
        const colon = pair.indexOf(':');
        if (colon < 0) fail('SECRET_MISSING', `the secret ${quote(injection.secret)} is not user:password`);
        // Some services take the key as the user name, with no password or a token one.
        const [user, password] = [pair.slice(0, colon), pair.slice(colon + 1)];
        if (injection.username === undefined) this.#hide(password.length > 1 ? password : user);
        if (injection.username === undefined && user.length >= 16) this.#hide(user);
        return setHeader('authorization', `Basic ${this.#hide(Buffer.from(pair).toString('base64'))}`);
      }
      case 'query':
        return void this.#query.push([injection.name, value]);
      case 'form':
        return void this.form.push([injection.name, value]);
      case 'oauth2':
        return void this.#hide(clientCredential(injection, value));
      case 'clientCertificate':
        return privateKeyParts(value).forEach((part) => this.#hide(part));
      case 'json':
      case 'sigv4':
        return;
    }
  }

  #secret(name: string): Secret {
    return this.#values.get(name) ?? fail('INTERNAL', `the secret ${quote(name)} was not resolved`);
  }

  #hide(text: string): string {
    if (text !== '') this.hidden.add(text);
    return text;
  }
}
