import { once } from 'node:events';
import { isIPv4, type Server } from 'node:net';
import { messageOf, quote, UsageError } from './errors.js';

export type Address = { readonly host: string; readonly port: number } | { readonly path: string };

export const isLoopback = (host: string): boolean =>
  host === 'localhost' || host === '::1' || (isIPv4(host) && host.startsWith('127.'));

/** Reads `host:port`, `[IPv6]:port` or `unix:/path`. */
export function parseAddress(text: string): Address {
  const [, path] = /^unix:(?:\/\/)?(\/.+)$/.exec(text) ?? [];
  if (path) return { path };
  const [, ipv6, name, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text) ?? [];
  const host = ipv6 ?? name;
  if (!host || Number(port) > 65535) throw new UsageError(`${quote(text)} is neither host:port nor unix:/path`);
  return { host, port: Number(port) };
}

export function formatAddress(address: Address): string {
  if ('path' in address) return `unix:${address.path}`;
  return `${address.host.includes(':') ? `[${address.host}]` : address.host}:${address.port}`;
}

/** Starts listening, and returns the address with the port that was taken. */
export async function listenOn(server: Server, address: Address): Promise<string> {
  try {
    // A socket's peer often has another uid, and mTLS decides who is served.
    await once(server.listen('path' in address ? { ...address, writableAll: true } : address), 'listening');
  } catch (cause) {
    throw new UsageError(`cannot listen on ${formatAddress(address)}: ${messageOf(cause)}`, { cause });
  }
  const bound = server.address();
  return formatAddress(typeof bound === 'object' && bound ? { ...address, port: bound.port } : address);
}
