import { z } from 'zod';
import { duration } from '../../core/units.js';
import { CachedSecrets } from './cache.js';
import { FileSecrets } from './files.js';
import type { SecretManager, WarningLog } from './manager.js';
import { vaultConfig } from './vault/config.js';

const DEFAULT_CACHE_MS = 5000;

export const secretsConfig = z
  .strictObject({
    directory: z.string().min(1).optional(),
    vault: vaultConfig.optional(),
    cache: z.preprocess((input) => (input === 0 || input === '0' ? '0s' : input), duration).default(DEFAULT_CACHE_MS),
  })
  .refine(({ directory, vault }) => !directory !== !vault, 'needs either directory or vault');
export type SecretsConfig = z.infer<typeof secretsConfig>;

/** An outage does not stop it from opening: `check` and `read` report that. */
export async function openSecretManager(config: SecretsConfig, log: WarningLog): Promise<SecretManager> {
  const source = config.vault
    ? await (await import('./vault/secrets.js')).VaultSecrets.open(config.vault, log)
    : new FileSecrets(config.directory as string);
  return config.cache > 0 ? new CachedSecrets(source, config.cache) : source;
}
