import { fail } from '../core/errors.js';
import { Credentials, type Material } from './credentials.js';

const RETRY_MS = 1000;
/** How many retries a writer of files gets to bring the SVID in line with a new bundle. */
const PATIENCE = 5;

/** Keeps the newest usable credentials from a source. The SPIFFE ID never changes. */
export class Rotation {
  #last: Credentials;
  #withdrawn = false;
  #retry: NodeJS.Timeout | undefined;
  readonly #listeners = new Set<() => void>();

  constructor(
    first: Material,
    private readonly onError: (error: unknown) => void,
  ) {
    this.#last = new Credentials(first);
  }

  get last(): Credentials {
    return this.#last;
  }

  get current(): Credentials | undefined {
    return this.#withdrawn ? undefined : this.#last;
  }

  subscribe(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Unusable material is reported once and tried until newer arrives: it may only be ahead of this clock. */
  offer(material: Material, attempt = 0): void {
    this.stop();
    try {
      this.#adopt(material);
    } catch (error) {
      if (attempt === 0) this.onError(error);
      // A bad pair must not keep a removed root in force.
      if (this.current && !this.#adoptBundles(material) && attempt >= PATIENCE) this.withdraw();
      this.#retry = setTimeout(() => this.offer(material, attempt + 1), RETRY_MS).unref();
    }
  }

  withdraw(): void {
    this.stop();
    this.#withdrawn = true;
    this.#notify();
  }

  stop(): void {
    clearTimeout(this.#retry);
  }

  /** Puts new bundles beside the old SVID, if they vouch for it. */
  #adoptBundles({ bundles }: Material): boolean {
    try {
      if (bundles !== this.#last.material.bundles) this.#adopt({ ...this.#last.material, bundles });
      return true;
    } catch {
      return false;
    }
  }

  #adopt(material: Material): void {
    const next = new Credentials(material);
    const { id } = this.#last.svid;
    if (next.svid.id !== id) fail('IDENTITY_DENIED', `the new SVID is for ${next.svid.id}, not ${id}`);
    [this.#last, this.#withdrawn] = [next, false];
    this.#notify();
  }

  #notify(): void {
    for (const listener of this.#listeners) listener();
  }
}
