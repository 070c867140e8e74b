// Where a client finds its server and its identity: options first, then variables, then a running `phaselock dev`.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { messageOf, UsageError } from '../core/errors.js';
import { printable } from '../core/problems.js';
import { identityConfig, type IdentityConfig } from '../identity/identity.js';
import { idPattern } from '../identity/spiffe-id.js';

export interface ConnectionOptions {
  /** `host:port` or `unix:/path`. Calls spread over replicas, given as a list or with commas. */
  readonly address?: string | readonly string[];
  /** The SPIFFE ID that the server must have. `*` stands for one path segment. */
  readonly serverId?: string;
  /** PEM files, or a Workload API socket and hint. */
  readonly identity?: IdentityConfig;
  /** The folder of a running `phaselock dev`. */
  readonly dev?: string;
  /** Read in place of `process.env`. */
  readonly env?: Readonly<Record<string, string | undefined>>;
  /** How long to wait for the server to come up. The default is 30 s; 0 dials at the first call instead. */
  readonly waitMs?: number;
  /** Hears of a certificate that could not be reloaded. The last good one stays in use. */
  readonly onIdentityError?: (error: unknown) => void;
}

export interface Settings {
  readonly targets: readonly string[];
  readonly serverId: string;
  readonly identity: IdentityConfig;
  readonly ticket: string | undefined;
  readonly tenant: string | undefined;
}

export type Server = 'sidecar' | 'broker';

const CALLER = { sidecar: 'agent', broker: 'orchestrator' } as const;
const DEFAULT_ADDRESS = { sidecar: 'localhost:7600', broker: undefined };

const pair = z.object({ cert: z.string(), key: z.string() });
const devFile = z.object({
  sidecar: z.string(),
  sidecarId: z.string(),
  broker: z.string(),
  brokerId: z.string(),
  tenant: z.string(),
  task: z.string(),
  ticket: z.string(),
  metrics: z.string(),
  brokerMetrics: z.string(),
  gatewayMetrics: z.string(),
  ca: pair,
  agent: pair,
  orchestrator: pair,
});

export async function readDevFile(folder: string): Promise<z.infer<typeof devFile>> {
  const file = join(folder, 'dev.json');
  const text = await readFile(file, 'utf8').catch((cause: unknown) => {
    throw new UsageError(`is \`phaselock dev\` running in ${printable(folder)}? ${printable(messageOf(cause))}`);
  });
  try {
    return devFile.parse(JSON.parse(text));
  } catch {
    // A parser's message could quote the ticket.
    throw new UsageError(`${printable(file)} is not as \`phaselock dev\` writes it`);
  }
}

function checked<T>(schema: z.ZodType<T>, value: unknown, source: string): T {
  const { data, error } = schema.safeParse(value);
  if (error) throw new UsageError(`${source}: ${error.issues.map(({ message }) => message).join('; ')}`);
  return data;
}

function missing(variable: string, meaning: string): never {
  throw new UsageError(`set ${variable} to ${meaning}, or PHASELOCK_DEV to the folder of a running \`phaselock dev\``);
}

export async function readSettings(server: Server, options: ConnectionOptions): Promise<Settings> {
  const variable = (name: string) => (options.env ?? process.env)[name]?.trim() || undefined;
  const folder = options.dev ?? variable('PHASELOCK_DEV');
  const dev = folder === undefined ? undefined : await readDevFile(folder);

  const name = `PHASELOCK_${server.toUpperCase()}`;
  const address =
    options.address ??
    variable(name) ??
    dev?.[server] ??
    DEFAULT_ADDRESS[server] ??
    missing(name, `the ${server}'s host:port`);
  const serverId =
    options.serverId ??
    variable(`${name}_ID`) ??
    dev?.[`${server}Id`] ??
    missing(`${name}_ID`, `the ${server}'s SPIFFE ID`);

  const [cert, key, bundle] = ['PHASELOCK_CERT', 'PHASELOCK_KEY', 'PHASELOCK_BUNDLE'].map(variable);
  const files =
    (cert ?? key ?? bundle) ? { cert, key, bundle } : dev && { ...dev[CALLER[server]], bundle: dev.ca.cert };
  const workloadApi = { socket: variable('SPIFFE_ENDPOINT_SOCKET') ?? '', hint: variable('PHASELOCK_HINT') };
  const identitySource = options.identity ? 'identity' : 'PHASELOCK_CERT, PHASELOCK_KEY and PHASELOCK_BUNDLE';
  return {
    targets: [address].flat().flatMap((list) => list.split(',').map((target) => target.trim())),
    serverId: checked(idPattern, serverId, `the ${server}'s ID`),
    identity: checked(identityConfig, options.identity ?? files ?? workloadApi, identitySource),
    ticket: variable('PHASELOCK_TICKET') ?? dev?.ticket,
    tenant: variable('PHASELOCK_TENANT') ?? dev?.tenant,
  };
}
