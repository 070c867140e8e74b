/**
 * The unanswered calls of one stream, by id. It is no Map, because each table that a Map outgrows keeps the next one alive.
 * That carries every call into V8's old generation, with all that the call refers to.
 */
export class InFlight<Call> {
  size = 0;
  readonly #calls: Record<number, Call> = Object.create(null) as Record<number, Call>;

  get(id: number): Call | undefined {
    return this.#calls[id];
  }

  add(id: number, call: Call): void {
    this.#calls[id] = call;
    this.size++;
  }

  delete(id: number): void {
    if (id in this.#calls) this.size--;
    delete this.#calls[id];
  }

  values(): Call[] {
    return Object.values(this.#calls);
  }
}
