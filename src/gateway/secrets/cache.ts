import { LRUCache } from 'lru-cache';
import type { SecretManager, SecretRef, SecretValue } from './manager.js';

const MAX_ENTRIES = 1000;
const MAX_CHARACTERS = 8 * 1024 * 1024;

/** Serves each value for `ttlMs`, and shares one read among concurrent callers. It keeps no failure. */
export class CachedSecrets implements SecretManager {
  readonly #values: LRUCache<string, SecretValue>;
  readonly #reading = new Map<string, Promise<SecretValue>>();

  constructor(
    private readonly source: SecretManager,
    ttlMs: number,
  ) {
    this.#values = new LRUCache({
      ttl: ttlMs,
      ttlAutopurge: true,
      max: MAX_ENTRIES,
      maxSize: MAX_CHARACTERS,
      sizeCalculation: ({ value }) => value.reveal().length,
    });
  }

  async read(ref: SecretRef): Promise<SecretValue> {
    const key = JSON.stringify([ref.path, ref.field, ref.version]);
    const known = this.#values.get(key) ?? this.#reading.get(key);
    if (known) return known;
    const reading = this.source.read(ref);
    this.#reading.set(key, reading);
    try {
      const value = await reading;
      this.#values.set(key, value);
      return value;
    } finally {
      this.#reading.delete(key);
    }
  }

  check(): Promise<void> {
    return this.source.check();
  }

  close(): Promise<void> {
    this.#values.clear();
    return this.source.close();
  }
}
