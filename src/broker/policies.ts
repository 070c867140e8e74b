import { fail } from '../core/errors.js';
import { readClock } from '../database/clock.js';
import type { Database, Reader } from '../database/database.js';
import { verifyBundle, type PolicyTrust, type VerifiedPolicy } from '../policy/bundle.js';
import { PolicyCache } from '../policy/cache.js';

interface Newest {
  version: number;
  digest: string;
  minimum_version: number;
}

const NEWEST = 'SELECT version, digest, minimum_version FROM policies ORDER BY version DESC LIMIT 1';

/** Every bundle that a task may be pinned to. They live in the database, so all replicas agree on the newest. */
export class Policies {
  readonly #cache: PolicyCache;

  constructor(
    private readonly database: Database,
    private readonly trust: PolicyTrust,
  ) {
    this.#cache = new PolicyCache(trust);
  }

  /**
   * Makes a bundle the newest, or replaces the signature of a known policy with a later one. Any other bundle whose
   * version is not above the newest is POLICY_ROLLED_BACK.
   */
  publish(bundle: string): Promise<VerifiedPolicy> {
    return this.database.transaction(async (sql) => {
      const policy = verifyBundle(bundle, this.trust, await readClock(sql));
      const { version, digest, issuedAt, expiresAt } = policy;
      const [newest] = await sql.query<Newest>(NEWEST);
      if (!newest || version > newest.version) {
        sql.write(
          `INSERT INTO policies (version, digest, minimum_version, issued_at, expires_at, bundle)
           VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
          version,
          digest,
          Math.max(policy.minimumVersion, newest?.minimum_version ?? 0),
          issuedAt,
          expiresAt,
          policy.bundle,
        );
      }
      const [known] = await sql.query('SELECT version FROM policies WHERE digest = ?', digest);
      if (!known) {
        const cause = `version ${version} is not above ${newest?.version ?? version}, which is in force`;
        fail('POLICY_ROLLED_BACK', `the policy's ${cause}; raise \`version\` and sign it again`);
      }
      const resign =
        'UPDATE policies SET bundle = ?, issued_at = ?, expires_at = ? WHERE digest = ? AND issued_at <= ?';
      sql.write(resign, policy.bundle, issuedAt, expiresAt, digest, issuedAt);
      return policy;
    });
  }

  /** Call it inside transactions only: they may share one read, which must not wait for a connection that they hold. */
  get(sql: Reader, wanted: { digest: string; tenant: string; now: number }): Promise<VerifiedPolicy> {
    return this.#cache.get(wanted, () => this.bundle(wanted.digest, sql));
  }

  async bundle(digest: string, reader: Reader = this.database): Promise<string> {
    const [row] = await reader.query<{ bundle: string }>('SELECT bundle FROM policies WHERE digest = ?', digest);
    return row?.bundle ?? fail('POLICY_UNKNOWN', 'the broker has no policy with that digest');
  }

  async newest(reader: Reader = this.database): Promise<{ digest: string; now: number }> {
    const [row] = await reader.query<Newest & { now: number }>(`SELECT p.*, authority_ms() AS now FROM (${NEWEST}) p`);
    return row ?? fail('POLICY_UNKNOWN', 'no policy has been published');
  }
}
