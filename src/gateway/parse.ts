import type { ZodType } from 'zod';

/** Undefined unless the text is JSON of this shape. No error is raised, since a parser's errors quote their input. */
export function parseAs<Value>(shape: ZodType<Value>, text: string): Value | undefined {
  try {
    return shape.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}
