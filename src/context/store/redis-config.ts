import { z } from 'zod';
import { isLoopback } from '../../core/address.js';
import { file, parseServerUrl, serverAccess, type ServerUrl } from '../../database/server-access.js';

const name = z.string().regex(/^[\w.-]{1,64}$/, 'must be 1 to 64 letters, digits, dots, dashes or underscores');

const settings = serverAccess.extend({
  /** The server, or some of the Sentinels or cluster nodes. A user named here is the data nodes' user. */
  url: z.union([z.string(), z.array(z.string()).min(1)]),
  sentinel: z.strictObject({ master: z.string().min(1), user: z.string().optional(), passwordFile: file }).optional(),
  cluster: z.boolean().default(false),
  /** The name that certificates must hold, where nodes are announced by IP address. */
  serverName: z.string().min(1).optional(),
  /** Keys begin `phaselock:NAMESPACE:`, so an ACL can confine a tenant's sidecars. */
  namespace: name.default('default'),
  /** Names the data in place of its addresses, which may then differ between sidecars or change. */
  id: name.optional(),
});
export type RedisConfig = z.infer<typeof settings>;

export const urlsOf = (config: RedisConfig): ServerUrl[] =>
  [config.url].flat().flatMap((url) => parseServerUrl(url) ?? []);

function urlProblem(config: RedisConfig): string | undefined {
  const urls = urlsOf(config);
  const [first] = urls;
  const wellFormed = ({ scheme, query }: ServerUrl) => /^rediss?$/.test(scheme) && query.size === 0;
  if (!first || urls.length < [config.url].flat().length || !urls.every(wellFormed)) {
    return 'must be rediss://USER@HOST:PORT, or redis:// without TLS, with special characters percent-encoded';
  }
  if (urls.some(({ path }) => path !== '' && path !== '0')) return 'takes no database number: set namespace instead';
  if (urls.some(({ scheme, user }) => scheme !== first.scheme || user !== first.user)) {
    return 'must all have the same scheme and user';
  }
  if (config.sentinel && config.cluster) return 'cannot name both Sentinels and cluster nodes';
  if (urls.length > 1 && !config.sentinel && !config.cluster) return 'may be several only with sentinel or cluster';
  if (first.scheme === 'rediss') return undefined;
  if (config.caFile || config.certFile || config.serverName) return 'must be rediss:// for the TLS settings to apply';
  if (!config.unsafePlaintext && !urls.every(({ host }) => isLoopback(host))) {
    return 'must be rediss:// unless the host is loopback or unsafePlaintext is set';
  }
  return undefined;
}

export const redisConfig = settings.superRefine((config, context) => {
  const message = urlProblem(config);
  if (message) context.addIssue({ code: 'custom', path: ['url'], message });
});
