import { z } from 'zod';
import { fail } from '../../../core/errors.js';
import { locate, members } from '../../../core/json-text.js';
import type { Secret } from '../../../core/secret.js';
import { parseAs } from '../../parse.js';
import {
  fieldOf,
  inTime,
  missing,
  segmentsOf,
  type SecretManager,
  type SecretRef,
  type SecretValue,
  type WarningLog,
} from '../manager.js';
import { VaultClient, type VaultReply } from './client.js';
import type { VaultConfig } from './config.js';
import { VaultLogin } from './login.js';
import { VaultSession } from './session.js';

const entry = z.object({
  data: z.object({ metadata: z.object({ version: z.number(), created_time: z.string(), destroyed: z.boolean() }) }),
});

const saysTokenIsDead = ({ status, text }: VaultReply): boolean => status === 403 && text.includes('invalid token');

function valueOf(ref: SecretRef, reply: VaultReply): SecretValue {
  const metadata = parseAs(entry, reply.text)?.data.metadata;
  if (reply.status === 403) missing(ref, "is denied to the gateway by Vault's policy");
  if (reply.status === 400) fail('SECRET_UNAVAILABLE', 'Vault answered 400: check the URL and its scheme');
  if (reply.status === 404) {
    if (metadata) missing(ref, `was ${metadata.destroyed ? 'destroyed' : 'deleted'} at version ${metadata.version}`);
    const version = ref.version === 'latest' ? '' : ` at version ${ref.version}`;
    missing(ref, `does not exist${version}, or Vault has no KV version 2 engine at the mount`);
  }
  const data = locate(reply.text, ['/data/data'])?.[0]?.value;
  if (!metadata || data === undefined) fail('SECRET_UNAVAILABLE', "Vault's reply is not that of a KV version 2 engine");
  if (ref.version !== 'latest' && metadata.version !== ref.version) missing(ref, `has no version ${ref.version}`);
  const [field, another] = ref.field === undefined ? members(data).keys() : [ref.field];
  if (field === undefined) missing(ref, 'is empty');
  if (another !== undefined) missing(ref, 'has several fields: name one in the policy');
  // Numbering starts again when a path's metadata is deleted, so the number alone does not name a version.
  return { value: fieldOf(ref, data, field), version: `${metadata.version}@${metadata.created_time}` };
}

/** Secrets in a KV version 2 engine of Vault or OpenBao. */
export class VaultSecrets implements SecretManager {
  private constructor(
    private readonly client: VaultClient,
    private readonly session: VaultSession,
    private readonly mount: string,
  ) {}

  static async open(config: VaultConfig, log: WarningLog): Promise<VaultSecrets> {
    const client = await VaultClient.open(config);
    const session = new VaultSession(new VaultLogin(client, config.auth), config.auth.method === 'token', log);
    return new VaultSecrets(client, session, config.mount);
  }

  async read(ref: SecretRef): Promise<SecretValue> {
    const query = ref.version === 'latest' ? '' : `?version=${ref.version}`;
    const path = `${this.mount}/data/${segmentsOf(ref).map(encodeURIComponent).join('/')}${query}`;
    return valueOf(ref, await inTime('Vault', this.#get(path)));
  }

  async #get(path: string): Promise<VaultReply> {
    const token = await this.session.token();
    let reply = await this.client.send({ path, token });
    // A dead token and a policy's refusal have the same status, and not every server tells them apart in words.
    if (reply.status === 403 && (saysTokenIsDead(reply) || !(await this.#isAlive(token)))) {
      reply = await this.client.send({ path, token: await this.session.replace(token) });
    }
    if (saysTokenIsDead(reply)) fail('SECRET_UNAVAILABLE', "Vault refuses the gateway's token as expired or revoked");
    return reply;
  }

  async #isAlive(token: Secret): Promise<boolean> {
    return (await this.client.send({ path: 'auth/token/lookup-self', token })).status === 200;
  }

  /** Vault must be unsealed and take the gateway's token. */
  async check(): Promise<void> {
    const { status } = await inTime('Vault', this.#get('auth/token/lookup-self'));
    if (status !== 200) fail('SECRET_UNAVAILABLE', `Vault answered ${status} when the gateway looked up its own token`);
  }

  async close(): Promise<void> {
    await Promise.all([this.session.stop(), this.client.close()]);
  }
}
