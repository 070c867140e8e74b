// A whole installation in one folder: throwaway identities, keys, a signed policy and each daemon's settings.
import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { unverifiedPayload } from '../../core/jws.js';
import { KeyRing } from '../../core/keys.js';
import { DevAuthority } from '../../identity/dev-authority.js';
import { policyDigest, signBundle } from '../../policy/bundle.js';
import type { Policy } from '../../policy/policy.js';
import { FILE_OF, generateKeyFiles, readKeyFile, TRUST_FILE } from '../keygen/files.js';
import { replaceFile } from '../replace-file.js';

const TRUST_DOMAIN = 'dev.phaselock';
const BUNDLE_LIFETIME_MS = 30 * 86_400_000;
const ANY_PORT = '127.0.0.1:0';
const WORKLOADS = ['agent', 'orchestrator', 'sidecar', 'broker', 'gateway'] as const;

export type Workload = (typeof WORKLOADS)[number];

export const devId = (workload: string): string => `spiffe://${TRUST_DOMAIN}/${workload}`;

export class Installation {
  readonly authority = new DevAuthority(TRUST_DOMAIN);
  readonly dir: string;

  private constructor(dir: string) {
    this.dir = resolve(dir);
  }

  /** Keys and data that the folder already has are kept. The CA is new each time. */
  static async create(dir: string): Promise<Installation> {
    const installation = new Installation(dir);
    for (const folder of ['certs', 'secrets']) await mkdir(installation.path(folder), { recursive: true, mode: 0o700 });
    if (!existsSync(installation.path('keys', TRUST_FILE))) await generateKeyFiles(installation.path('keys'));
    const { authority } = installation;
    await installation.#writePair('ca', { cert: authority.bundle, key: authority.key });
    for (const workload of WORKLOADS) await installation.issue(workload);
    return installation;
  }

  path(...parts: string[]): string {
    return join(this.dir, ...parts);
  }

  /** The paths of a certificate and its key. */
  pair(name: string): { cert: string; key: string } {
    return { cert: this.path('certs', `${name}.pem`), key: this.path('certs', `${name}.key`) };
  }

  identity(workload: string): { cert: string; key: string; bundle: string } {
    return { ...this.pair(workload), bundle: this.pair('ca').cert };
  }

  issue(workload: string): Promise<void> {
    return this.#writePair(workload, this.authority.issue(workload));
  }

  async #writePair(name: string, pems: { cert: string; key: string }): Promise<void> {
    const { cert, key } = this.pair(name);
    await Promise.all([writeFile(cert, pems.cert), writeFile(key, pems.key, { mode: 0o600 })]);
  }

  /** Signs a policy into the broker's bundle file. A changed policy gets a higher version if its author gave it none. */
  async publish(policy: Policy): Promise<Policy> {
    const file = this.path('policy.jws');
    const last = existsSync(file)
      ? (JSON.parse(unverifiedPayload(await readFile(file, 'utf8'))) as { policy: Policy }).policy
      : undefined;
    const unchanged = last && policyDigest({ ...policy, version: last.version }) === policyDigest(last);
    const published = { ...policy, version: Math.max(policy.version, (last?.version ?? 0) + (unchanged ? 0 : 1)) };
    const keys = new KeyRing(await readKeyFile(this.path('keys', FILE_OF.policy)));
    const claims = { issuer: 'phaselock', audience: 'phaselock', lifetimeMs: BUNDLE_LIFETIME_MS };
    await replaceFile(file, signBundle(published, claims, keys));
    return published;
  }

  #common(workload: Workload) {
    const trust = { keys: this.path('keys', TRUST_FILE) };
    return { listen: ANY_PORT, adminListen: ANY_PORT, identity: this.identity(workload), trust };
  }

  gatewaySettings() {
    return {
      ...this.#common('gateway'),
      keys: this.path('keys', FILE_OF.seal),
      database: { sqlite: this.path('data', 'gateway.db') },
      secrets: { directory: this.path('secrets') },
      brokers: [devId('broker')],
    };
  }

  brokerSettings(gateways: string[]) {
    return {
      ...this.#common('broker'),
      keys: this.path('keys', FILE_OF.wrap),
      policy: this.path('policy.jws'),
      database: { sqlite: this.path('data', 'broker.db') },
      gateway: { targets: gateways, id: devId('gateway') },
      orchestrators: [{ id: devId('orchestrator'), tenants: ['*'] }],
      sidecars: [{ id: devId('sidecar'), tenants: ['*'] }],
    };
  }

  /** `name` tells one sidecar's files from another's. */
  sidecarSettings(brokers: string[], name = 'sidecar') {
    return {
      ...this.#common('sidecar'),
      agents: [devId('agent')],
      broker: { targets: brokers, id: devId('broker') },
      store: { sqlite: this.path('data', `${name}-contexts.db`) },
      ledger: this.path('data', `${name}-ledger.db`),
    };
  }
}
