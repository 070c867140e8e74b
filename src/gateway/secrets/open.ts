import { z } from 'zod';
import { duration } from '../../core/units.js';
import { CachedSecrets } from './cache.js';
import { FileSecrets } from './files.js';
import type { SecretManager, WarningLog } from './manager.js';

export const secretsConfig = z.strictObject({
  directory: z.string().min(1),
  cache: z.union([z.literal(0), duration]).default(5000),
});
export type SecretsConfig = z.infer<typeof secretsConfig>;

export async function openSecretManager(config: SecretsConfig, _log: WarningLog): Promise<SecretManager> {
  const source = new FileSecrets(config.directory);
  return config.cache > 0 ? new CachedSecrets(source, config.cache) : source;
}
