const BATCH = 128;

/**
 * Updates of metrics, made many at a time, which costs a fraction of making each on a call's path. Every metric that they
 * touch must have `collect`, so that a scrape sees them all.
 */
export class Updates {
  readonly #waiting: (() => void)[] = [];

  add(update: () => void): void {
    if (this.#waiting.push(update) >= BATCH) this.collect();
  }

  readonly collect = (): void => {
    for (const update of this.#waiting.splice(0)) update();
  };
}
