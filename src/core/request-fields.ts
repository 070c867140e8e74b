import { fail } from './errors.js';

/** A short, single-line field of a request. `optional` lets it be empty. */
export function shortText(name: string, value: string, { max = 256, optional = false } = {}): string {
  if (!value && !optional) fail('INVALID_REQUEST', `${name} is required`);
  if (value.length > max) fail('LIMIT_EXCEEDED', `${name} is longer than ${max} characters`);
  if (/\p{Cc}/u.test(value)) fail('INVALID_REQUEST', `${name} holds a control character`);
  return value;
}

/** A count that a request may leave at zero to get `usual`. */
export function boundedCount(name: string, value: number, usual: number, max: number): number {
  if (value > max) fail('LIMIT_EXCEEDED', `${name} is at most ${max}`);
  return value || usual;
}

export const pageSize = (value: number): number => boundedCount('the page size', value, 100, 1000);
