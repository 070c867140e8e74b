import { createHash } from 'node:crypto';

/** A stream of choices that its seed and name decide. */
export class Random {
  #drawn = 0;

  constructor(private readonly name: string) {}

  below(limit: number): number {
    return createHash('sha256').update(`${this.name} ${this.#drawn++}`).digest().readUInt32BE() % limit;
  }

  chance(percent: number): boolean {
    return this.below(100) < percent;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)];
  }

  weighted<Name extends string>(weights: Record<Name, number>): Name {
    return this.pick(Object.entries<number>(weights).flatMap(([name, weight]) => Array(weight).fill(name)));
  }
}
