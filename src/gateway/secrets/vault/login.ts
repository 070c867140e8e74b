import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { sha256 } from '../../../core/digest.js';
import { fail } from '../../../core/errors.js';
import { Secret } from '../../../core/secret.js';
import { parseAs } from '../../parse.js';
import { codeOf } from '../manager.js';
import type { VaultClient } from './client.js';
import type { VaultAuth } from './config.js';

export interface Lease {
  readonly token: Secret;
  /** Infinity if the token does not expire, or if Vault does not say. */
  readonly lifetimeMs: number;
  readonly renewable: boolean;
}

const granted = z
  .object({ auth: z.object({ client_token: z.string(), lease_duration: z.number(), renewable: z.boolean() }) })
  .transform(({ auth }): Lease => ({
    token: new Secret(auth.client_token),
    lifetimeMs: auth.lease_duration * 1000 || Infinity,
    renewable: auth.renewable,
  }));

/** Five refusals lock an AppRole out for everyone. By default Vault forgets them 15 minutes after the last. */
const APPROLE_PAUSE_MS = 16 * 60_000;

async function readCredential(path: string): Promise<string> {
  const text = await readFile(path, 'utf8').catch((error: unknown) =>
    fail('SECRET_UNAVAILABLE', `the file with the gateway's Vault credential cannot be read: ${codeOf(error)}`, error),
  );
  const credential = text.trim();
  if (/^[!-~]+$/.test(credential)) return credential;
  fail('SECRET_UNAVAILABLE', "the file with the gateway's Vault credential must hold one line of ASCII text");
}

/** Gets tokens from Vault. Files are read at each login, since their contents rotate. */
export class VaultLogin {
  #refused: { digest: string; status: number; until: number } | undefined;

  constructor(
    private readonly client: VaultClient,
    private readonly auth: VaultAuth,
  ) {}

  async logIn(): Promise<Lease> {
    const { auth } = this;
    const credential = await readCredential(auth.method === 'approle' ? auth.secretIdFile : auth.tokenFile);
    if (auth.method === 'token') {
      const token = new Secret(credential);
      return (await this.renew(token)) ?? { token, lifetimeMs: Infinity, renewable: false };
    }
    const digest = sha256(credential);
    if (this.#refused?.digest === digest && performance.now() < this.#refused.until) this.#refuse(this.#refused.status);
    const body =
      auth.method === 'approle'
        ? { role_id: auth.roleId, secret_id: credential }
        : { role: auth.role, jwt: credential };
    const reply = await this.client.send({ path: `auth/${auth.mount}/login`, body });
    if (auth.method === 'approle' && reply.status >= 400) {
      this.#refused = { digest, status: reply.status, until: performance.now() + APPROLE_PAUSE_MS };
    }
    return parseAs(granted, reply.text) ?? this.#refuse(reply.status);
  }

  /** Undefined if Vault will not renew the token. */
  async renew(token: Secret): Promise<Lease | undefined> {
    const { text } = await this.client.send({ path: 'auth/token/renew-self', token, body: {} });
    const lease = parseAs(granted, text);
    return lease && { ...lease, token };
  }

  #refuse(status: number): never {
    const advice = "check its mount, its role and the gateway's credential";
    fail('SECRET_UNAVAILABLE', `Vault answered ${status} to the ${this.auth.method} login: ${advice}`);
  }
}
