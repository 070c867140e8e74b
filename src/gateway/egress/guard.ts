// Which addresses the gateway may connect to. A name is resolved once for each connection, and the addresses that were
// checked are the ones that are dialled, so a second answer from DNS changes nothing.
import { lookup } from 'node:dns/promises';
import { isIP, type LookupFunction } from 'node:net';
import type { SecureContext } from 'node:tls';
import ipaddr from 'ipaddr.js';
import { buildConnector } from 'undici';
import { isLoopback } from '../../core/address.js';
import { fail } from '../../core/errors.js';
import type { Tool } from '../../policy/policy.js';

export interface Dial {
  readonly target: buildConnector.Options;
  /** The only addresses that may be tried. */
  readonly addresses: readonly string[];
  readonly secureContext: SecureContext | undefined;
  readonly timeout: number;
}

export interface Network {
  resolve(hostname: string): Promise<string[]>;
  dial(dial: Dial, done: buildConnector.Callback): void;
}

export const SYSTEM_NETWORK: Network = {
  resolve: async (hostname) => (await lookup(hostname, { all: true })).map(({ address }) => address),
  dial({ target, addresses, secureContext, timeout }, done) {
    const checked = addresses.map((address) => ({ address, family: isIP(address) }));
    const answer: LookupFunction = (_hostname, _options, found) => process.nextTick(found, null, checked);
    // Verification is stated, so that NODE_TLS_REJECT_UNAUTHORIZED cannot switch it off.
    const tls = { secureContext, rejectUnauthorized: true, maxCachedSessions: 0 };
    buildConnector({ ...tls, timeout, lookup: answer, autoSelectFamily: true })(target, done);
  },
};

type Address = ipaddr.IPv4 | ipaddr.IPv6;

const GLOBAL_IPV6 = '2000::/3';
/** Azure's host agent: a public address that never leaves the machine. */
const AZURE_HOST = '168.63.129.16/32';

function within(address: Address, range: string): boolean {
  const [base, bits] = ipaddr.parseCIDR(range);
  return base.kind() === address.kind() && address.match(base, bits);
}

const isPublic = (address: Address): boolean =>
  address.range() === 'unicast' &&
  (address.kind() === 'ipv4' ? !within(address, AZURE_HOST) : within(address, GLOBAL_IPV6));

function permits(tool: Tool, local: boolean, text: string): boolean {
  if (local) return isLoopback(text);
  const address = ipaddr.process(text);
  return isPublic(address) || tool.allowAddresses.some((range) => within(address, range));
}

async function permittedAddresses(tool: Tool, network: Network, target: buildConnector.Options): Promise<string[]> {
  const { hostname, protocol } = target;
  const local = isLoopback(hostname);
  if (protocol !== 'https:' && !local && !tool.allowPlaintext) {
    fail('EGRESS_DENIED', "the URL is not HTTPS, and the tool's policy does not allow plaintext");
  }
  const addresses = isIP(hostname) ? [hostname] : await network.resolve(hostname);
  const permitted = addresses.filter((address) => permits(tool, local, address));
  if (permitted.length === 0) {
    fail('EGRESS_DENIED', "the host's addresses are neither public nor in a range that the tool's policy allows");
  }
  return permitted;
}

export const guardedConnector =
  (tool: Tool, secureContext: SecureContext | undefined, network: Network): buildConnector.connector =>
  (target, done) => {
    permittedAddresses(tool, network, target)
      .then((addresses) => network.dial({ target, addresses, secureContext, timeout: tool.timeout }, done))
      .catch((error: Error) => done(error, null));
  };
