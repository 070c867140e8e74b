/** The fewest deletions between two copies of the map. */
const RENEWAL = 32;

/**
 * The unanswered calls of one stream, by id. Each table that a Map outgrows keeps the next one alive, so one that lived long
 * would carry every call into V8's old generation, with all that the call refers to. This one is replaced while it is young.
 */
export class InFlight<Call> {
  #calls = new Map<number, Call>();
  #deletions = 0;

  get size(): number {
    return this.#calls.size;
  }

  get(id: number): Call | undefined {
    return this.#calls.get(id);
  }

  add(id: number, call: Call): void {
    this.#calls.set(id, call);
  }

  delete(id: number): void {
    this.#calls.delete(id);
    if (++this.#deletions < RENEWAL + this.size) return;
    this.#calls = new Map(this.#calls);
    this.#deletions = 0;
  }

  values(): Call[] {
    return [...this.#calls.values()];
  }
}
