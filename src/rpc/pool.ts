import { lookup } from 'node:dns/promises';
import { formatAddress, parseAddress, type Address } from '../core/address.js';
import { messageOf, PhaselockError, UsageError } from '../core/errors.js';
import type { Identity } from '../identity/identity.js';
import { dial } from './dial.js';
import { TransportFailure } from './failures.js';
import { Link } from './link.js';

/** How soon a failed address is tried again while another serves. */
const REDIAL_MS = 500;
const RESOLVE_MS = 5000;

interface Endpoint {
  readonly address: Address;
  link?: Link;
  dialing?: Promise<Link>;
  triedAt: number;
}

async function resolve(target: Address): Promise<Address[]> {
  if ('path' in target) return [target];
  return (await lookup(target.host, { all: true })).map(({ address }) => ({ host: address, port: target.port }));
}

/** The most telling of several failures: a server's refusal, then anything but a closed port. */
const mostTelling = (errors: Error[]): Error =>
  errors.find((error) => error instanceof PhaselockError) ??
  new TransportFailure(messageOf(errors.find(({ message }) => !/connect E[A-Z]+/.test(message)) ?? errors[0]), false);

/** One link to each address of each target. Calls drive all dialing and resolving, so an idle pool does nothing. */
export class Pool {
  /** The addresses that each target last resolved to. */
  readonly #targets: Map<Address, Address[]>;
  #endpoints: Endpoint[] = [];
  #resolving: Promise<Error[]> | undefined;
  #resolvedAt = -Infinity;
  #turn = 0;
  #closed = false;

  constructor(
    targets: readonly string[],
    private readonly identity: Identity,
    private readonly expect: readonly string[],
  ) {
    if (targets.length === 0) throw new UsageError('there is no address to connect to');
    this.#targets = new Map(targets.map((target) => [parseAddress(target), []]));
  }

  get isClosed(): boolean {
    return this.#closed;
  }

  /** The next open link in turn, if there is one. */
  pick(): Link | undefined {
    const now = performance.now();
    if (now - this.#resolvedAt > RESOLVE_MS) void this.#resolve();
    const usable: Link[] = [];
    for (const endpoint of this.#endpoints) {
      if (!endpoint.link?.isFresh && now - endpoint.triedAt > REDIAL_MS) this.#dial(endpoint).catch(() => {});
      if (endpoint.link?.isUsable) usable.push(endpoint.link);
    }
    return usable[this.#turn++ % usable.length];
  }

  /** Tries every address now. Resolves when one is open, and rejects when all have failed. */
  async open(): Promise<void> {
    const dialAll = () => Promise.any(this.#endpoints.map(async (each) => each.link?.isUsable || this.#dial(each)));
    const resolving = this.#resolve();
    try {
      // Slow DNS must not hold up addresses that are already known.
      await Promise.any([dialAll(), resolving.then(dialAll)]);
    } catch (error) {
      const [, latest] = (error as AggregateError).errors as AggregateError[];
      throw mostTelling([...(await resolving), ...((latest?.errors ?? []) as Error[])]);
    }
  }

  /** Calls in flight finish first. */
  close(): void {
    this.#closed = true;
    for (const { link } of this.#endpoints) link?.end();
  }

  #dial(endpoint: Endpoint): Promise<Link> {
    const replace = async () => {
      const link = new Link(await dial(endpoint.address, this.identity, this.expect), this.identity);
      endpoint.link?.end();
      if (this.#closed || !this.#endpoints.includes(endpoint)) link.end();
      return (endpoint.link = link);
    };
    return (endpoint.dialing ??= replace().finally(() => {
      endpoint.dialing = undefined;
      endpoint.triedAt = performance.now();
    }));
  }

  /** A name that fails to resolve keeps its last addresses. Returns those failures. */
  #resolve(): Promise<Error[]> {
    const refresh = async () => {
      const results = await Promise.allSettled(
        [...this.#targets.keys()].map(async (target) => this.#targets.set(target, await resolve(target))),
      );
      const old = new Map(this.#endpoints.map((endpoint) => [formatAddress(endpoint.address), endpoint]));
      const wanted = new Map([...this.#targets.values()].flat().map((address) => [formatAddress(address), address]));
      this.#endpoints = [...wanted].map(([key, address]) => old.get(key) ?? { address, triedAt: -Infinity });
      for (const [key, { link }] of old) if (!wanted.has(key)) link?.end();
      return results.flatMap((result) => (result.status === 'rejected' ? [result.reason as Error] : []));
    };
    this.#resolvedAt = performance.now();
    return (this.#resolving ??= refresh().finally(() => (this.#resolving = undefined)));
  }
}
