import { z } from 'zod';
import { isLoopback } from '../core/address.js';
import { parseServerUrl, serverAccess, type ServerUrl } from './server-access.js';

const VERIFIED_MODES = ['require', 'verify-ca', 'verify-full'];

const settings = serverAccess.extend({
  url: z.string(),
  poolSize: z.int().positive().default(10),
  /** With false, the schema is only checked, and `phaselock migrate` changes it. */
  migrate: z.boolean().default(true),
});
export type PostgresConfig = z.infer<typeof settings>;

/** TLS always verifies the chain and the host's name. Only loopback goes without it unasked. */
export function usesTls({ caFile, certFile, unsafePlaintext }: PostgresConfig, { host, query }: ServerUrl): boolean {
  if (caFile || certFile || VERIFIED_MODES.includes(query.get('sslmode') ?? '')) return true;
  return !isLoopback(host) && !unsafePlaintext;
}

function urlProblem(config: PostgresConfig): string | undefined {
  const url = parseServerUrl(config.url);
  if (!url || !/^postgres(ql)?$/.test(url.scheme)) {
    return 'must be postgres://USER@HOST:PORT/DATABASE, with special characters percent-encoded';
  }
  if ([...url.query.keys()].some((name) => name !== 'sslmode')) {
    return 'takes no parameter but sslmode: name files with caFile, certFile, keyFile and passwordFile';
  }
  const mode = url.query.get('sslmode');
  if (mode === null || VERIFIED_MODES.includes(mode)) return undefined;
  if (mode !== 'disable') return 'sslmode must be verify-full or disable';
  return usesTls(config, url)
    ? 'sslmode=disable needs a loopback host or unsafePlaintext, and no certificate files'
    : undefined;
}

export const postgresConfig = settings.superRefine((config, context) => {
  const message = urlProblem(config);
  if (message) context.addIssue({ code: 'custom', path: ['url'], message });
});
