import { unescape } from 'node:querystring';
import type { z } from 'zod';
import { quote } from '../../core/errors.js';
import { checkShape, type Path, type Problem } from '../../core/problems.js';
import { isMapping } from '../../core/yaml-data.js';
import { pointerSegments } from '../../core/json-text.js';

const MAX_REFERENCE_CHAIN = 16;
const ABSENT = Symbol('absent');

/** Something in an OpenAPI file that a policy cannot express. */
export class Refusal extends Error {
  constructor(readonly problems: readonly Problem[]) {
    super(problems[0]?.message);
  }
}

/** A place in an OpenAPI file, and the value there. */
export class Place {
  constructor(
    private readonly root: unknown,
    readonly value: unknown = root,
    readonly path: Path = [],
  ) {}

  at(key: string | number): Place {
    const { value } = this;
    const present = typeof value === 'object' && value !== null && Object.hasOwn(value, key);
    return new Place(this.root, present ? ((value as Record<string, unknown>)[key] ?? null) : ABSENT, [
      ...this.path,
      key,
    ]);
  }

  get exists(): boolean {
    return this.value !== ABSENT;
  }

  get keys(): string[] {
    return isMapping(this.value) ? Object.keys(this.value) : [];
  }

  get items(): Place[] {
    return Array.isArray(this.value) ? this.value.map((_, index) => this.at(index)) : [];
  }

  get text(): string | undefined {
    return typeof this.value === 'string' && this.value.trim() ? this.value.trim() : undefined;
  }

  read<T extends z.ZodType>(schema: T): z.output<T> {
    const result = checkShape(schema, this.exists ? this.value : undefined);
    if (result.ok) return result.data;
    throw new Refusal(result.problems.map((problem) => ({ ...problem, path: [...this.path, ...problem.path] })));
  }

  refuse(message: string, suggestion?: string): never {
    throw new Refusal([{ path: this.path, message, suggestion }]);
  }

  /** Where this place's `$ref` points, if it has one. No other file or address is ever opened. */
  referent(): Place | undefined {
    const reference: Place = this.at('$ref');
    const { text } = reference;
    if (text === undefined) return undefined;
    if (!text.startsWith('#/'))
      reference.refuse('points outside this file', 'bundle the description into one file first');
    const target = pointerSegments(unescape(text)).reduce((place, key) => place.at(key), new Place(this.root));
    return target.exists ? target : reference.refuse(`there is nothing at ${quote(text)}`);
  }

  resolved(hops = 0): Place {
    if (hops > MAX_REFERENCE_CHAIN) this.refuse('its $ref leads in a circle');
    return this.referent()?.resolved(hops + 1) ?? this;
  }
}
