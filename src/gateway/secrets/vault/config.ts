import { z } from 'zod';
import { isLoopback } from '../../../core/address.js';
import { parseServerUrl, serverAccess } from '../../../database/server-access.js';

const text = z.string().min(1);

/** People write a mount or a namespace with or without its outer slashes. */
const vaultPath = z
  .string()
  .regex(/^\/?\w[\w.-]*(?:\/\w[\w.-]*)*\/?$/, 'must be names of letters, digits, ".", "_" and "-", joined by "/"')
  .transform((path) => path.replace(/^\/|\/$/g, ''));

const auth = z.discriminatedUnion('method', [
  z.strictObject({
    method: z.literal('kubernetes'),
    mount: vaultPath.default('kubernetes'),
    role: text,
    tokenFile: text.default('/var/run/secrets/kubernetes.io/serviceaccount/token'),
  }),
  z.strictObject({ method: z.literal('jwt'), mount: vaultPath.default('jwt'), role: text, tokenFile: text }),
  z.strictObject({
    method: z.literal('approle'),
    mount: vaultPath.default('approle'),
    roleId: text,
    secretIdFile: text,
  }),
  z.strictObject({ method: z.literal('token'), tokenFile: text }),
]);
export type VaultAuth = z.infer<typeof auth>;

function problemOf({ url, unsafePlaintext }: { url: string; unsafePlaintext: boolean }): string | undefined {
  const server = parseServerUrl(url);
  if (!server || !/^https?$/.test(server.scheme)) return 'must be a URL such as https://vault.example.com:8200';
  if (server.user || server.password || server.path || server.query.size)
    return 'must hold only a scheme, a host and a port';
  if (server.scheme === 'https' || unsafePlaintext || isLoopback(server.host)) return undefined;
  return 'must be https:// unless the host is loopback or unsafePlaintext is set';
}

export const vaultConfig = serverAccess
  .pick({ caFile: true, certFile: true, keyFile: true, unsafePlaintext: true })
  .extend({ url: text, mount: vaultPath.default('secret'), namespace: vaultPath.optional(), auth })
  .superRefine((config, context) => {
    const message = problemOf(config);
    if (message) context.addIssue({ code: 'custom', path: ['url'], message });
  });
export type VaultConfig = z.infer<typeof vaultConfig>;
