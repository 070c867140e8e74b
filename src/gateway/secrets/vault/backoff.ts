const FIRST_PAUSE_MS = 250;

/** After a failure, repeats its error at once for a pause that doubles each time, so that a server can recover. */
export class Backoff {
  #failures = 0;
  #until = 0;
  #error: unknown;

  constructor(private readonly longestPauseMs: number) {}

  async attempt<T>(work: () => Promise<T>): Promise<T> {
    if (performance.now() < this.#until) throw this.#error;
    const failuresBefore = this.#failures;
    try {
      const result = await work();
      this.#failures = 0;
      return result;
    } catch (error) {
      // Attempts that fail together count as one. The jitter keeps replicas from coming back together.
      this.#failures = failuresBefore + 1;
      const pause = Math.min(this.longestPauseMs, FIRST_PAUSE_MS * 2 ** failuresBefore);
      this.#until = performance.now() + pause * (0.75 + Math.random() / 4);
      this.#error = error;
      throw error;
    }
  }
}
