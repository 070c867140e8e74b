// How PostgreSQL and Redis are reached: the settings that they share, and the files that those name.
import { X509Certificate } from 'node:crypto';
import { createSecureContext, type SecureContext } from 'node:tls';
import { z } from 'zod';
import { messageOf, UsageError } from '../core/errors.js';
import { followFiles, type Stoppable } from '../core/periodic.js';

export const file = z.string().min(1).optional();

export const serverAccess = z.strictObject({
  passwordFile: file,
  /** Roots for the server's certificate, in place of the public ones. */
  caFile: file,
  certFile: file,
  keyFile: file,
  /** Allows a connection without TLS to an address other than loopback. */
  unsafePlaintext: z.boolean().default(false),
  timeoutMs: z.int().positive().default(5000),
});
type ServerAccess = z.infer<typeof serverAccess>;

export interface ServerUrl {
  readonly scheme: string;
  readonly host: string;
  readonly port: number | undefined;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly path: string;
  readonly query: URLSearchParams;
}

/** Undefined for a malformed URL. Messages must not repeat a URL, since it may hold a password. */
export function parseServerUrl(text: string): ServerUrl | undefined {
  try {
    const url = new URL(text);
    if (!url.hostname || url.hash) return undefined;
    return {
      scheme: url.protocol.slice(0, -1),
      host: url.hostname.replace(/^\[|\]$/g, '').toLowerCase(),
      port: Number(url.port) || undefined,
      user: decodeURIComponent(url.username) || undefined,
      password: decodeURIComponent(url.password) || undefined,
      path: decodeURIComponent(url.pathname.slice(1)),
      query: url.searchParams,
    };
  } catch {
    return undefined;
  }
}

export interface Credentials {
  readonly password: string | undefined;
  readonly sentinelPassword: string | undefined;
  readonly secureContext: SecureContext;
}

/** Gives `use` the credentials now, and again whenever their files change to another usable set. */
export async function followCredentials(
  access: ServerAccess & { sentinel?: { passwordFile?: string } },
  use: (credentials: Credentials) => void | Promise<void>,
): Promise<Stoppable> {
  const named = [access.passwordFile, access.sentinel?.passwordFile, access.caFile, access.certFile, access.keyFile];
  const paths = named.filter((path) => path !== undefined);
  const load = (contents: Buffer[]) => {
    const [password, sentinelPassword, ca, cert, key] = named.map((path) => {
      if (path === undefined) return undefined;
      const text = new TextDecoder().decode(contents[paths.indexOf(path)]).replace(/[\r\n]+$/, '');
      if (!text) throw new Error(`${path} is empty`);
      return text;
    });
    if (!cert !== !key) throw new Error('certFile and keyFile go together');
    // A TLS context takes any text as its roots.
    if (ca) new X509Certificate(ca);
    return use({ password, sentinelPassword, secureContext: createSecureContext({ ca, cert, key }) });
  };
  try {
    // The last good set stays in force, and if the server stops taking it, calls say so.
    return await followFiles(paths, load, () => {});
  } catch (error) {
    throw new UsageError(`cannot use ${paths.join(', ')}: ${messageOf(error)}`);
  }
}
