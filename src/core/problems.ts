// Mistakes in a file that a person wrote: where, why, and what to try.
import { z } from 'zod';
import { quote } from './errors.js';

export type Path = readonly PropertyKey[];

export interface Problem {
  readonly path: Path;
  readonly message: string;
  readonly suggestion?: string;
}

/** Text from a file, with whatever a terminal would obey or hide spelled out. */
export const printable = (text: string): string =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);

/** Like `tools.payments.inject[0]`. */
export const formatPath = (path: Path): string =>
  path
    .map((key) =>
      typeof key === 'number'
        ? `[${key}]`
        : `.${/^[\w$-]{1,64}$/.test(String(key)) ? String(key) : quote(String(key))}`,
    )
    .join('')
    .replace(/^\./, '');

function editDistance(left: string, right: string): number {
  let above = Array.from({ length: right.length + 1 }, (_, index) => index);
  for (let i = 0; i < left.length; i++) {
    const row = [i + 1];
    for (let j = 0; j < right.length; j++) {
      const replaced = (above[j] ?? 0) + (left[i] === right[j] ? 0 : 1);
      row.push(Math.min(replaced, (above[j + 1] ?? 0) + 1, (row[j] ?? 0) + 1));
    }
    above = row;
  }
  return above[right.length] ?? 0;
}

/** The known name that `name` is probably a slip for or, failing that, the choices. */
export function suggestName(name: string, known: readonly string[]): string {
  const fold = (text: string) => text.slice(0, 80).toLowerCase().replace(/[_-]/g, '');
  let best = { name: '', distance: name.length > 4 ? 3 : 2 };
  for (const candidate of known) {
    const distance = editDistance(fold(name), fold(candidate));
    if (distance < best.distance) best = { name: candidate, distance };
  }
  if (best.name) return `did you mean ${quote(best.name)}?`;
  if (known.length === 0) return 'none is declared';
  return `choose from ${known.slice(0, 20).join(', ')}${known.length > 20 ? ', ...' : ''}`;
}

const TYPE_NAMES: Record<string, string> = {
  string: 'text',
  number: 'a number',
  int: 'a whole number',
  boolean: 'true or false',
  array: 'a list',
  object: 'a mapping of keys to values',
  record: 'a mapping of keys to values',
};

// A finished issue no longer knows its schema, so the keys that were allowed travel as its message.
const listKnownKeys: z.core.$ZodErrorMap = (issue) =>
  issue.code === 'unrecognized_keys' && issue.inst instanceof z.ZodObject
    ? Object.keys(issue.inst.shape as object).join(' ')
    : undefined;

function suggestForm(expected: string, input: unknown): string | undefined {
  if (expected === 'array') return 'write it like [a, b]';
  if (expected === 'string') return Array.isArray(input) ? undefined : 'put it in quotes';
  return typeof input === 'string' && /^(?:[\d.]+|true|false)$/.test(input) ? 'take the quotes off' : undefined;
}

const notAmong = (path: Path, input: unknown, allowed: readonly unknown[]): Problem => ({
  path,
  message: input === undefined ? 'is missing' : 'is not one of the allowed values',
  suggestion: suggestName(typeof input === 'string' ? input : '', allowed.map(String)),
});

function problemsOf(issue: z.core.$ZodIssue, base: Path = []): Problem[] {
  const { input, message } = issue;
  const path = [...base, ...issue.path];
  if (issue.code === 'custom')
    return [{ path, message, suggestion: issue.params?.['suggestion'] as string | undefined }];
  if (input === undefined && issue.code !== 'invalid_value')
    return [{ path, message: 'is missing', suggestion: 'add it: it has no default' }];
  if (input === null)
    return [{ path, message: 'is empty', suggestion: path.length > 0 ? 'give it a value, or take it out' : undefined }];
  switch (issue.code) {
    case 'unrecognized_keys':
      return issue.keys.map((key) => ({
        path: [...path, key],
        message: 'is not a known key',
        suggestion: suggestName(key, message.split(' ')),
      }));
    case 'invalid_type':
      return [
        {
          path,
          message: `must be ${TYPE_NAMES[issue.expected] ?? issue.expected}`,
          suggestion: suggestForm(issue.expected, input),
        },
      ];
    case 'invalid_value':
      return [notAmong(path, input, issue.values)];
    case 'invalid_key':
      return issue.issues.map((cause) => ({ path, message: cause.message }));
    case 'invalid_union': {
      if (issue.discriminator && 'options' in issue) {
        return [notAmong(path, (input as Record<string, unknown>)[issue.discriminator], issue.options ?? [])];
      }
      // The alternative of the right type, if there is just one, knows best what is wrong.
      const fitting = issue.errors.filter(([first]) => first?.code !== 'invalid_type' || first.path.length > 0);
      if (fitting.length === 1) return fitting.flat().flatMap((cause) => problemsOf(cause, path));
      return [{ path, message: message === 'Invalid input' ? 'has none of the allowed forms' : message }];
    }
    default:
      return [{ path, message }];
  }
}

/** Parses `value`, and turns zod's issues into problems. No message repeats a value, since it could be a secret. */
export function checkShape<T extends z.ZodType>(
  schema: T,
  value: unknown,
): { ok: true; data: z.output<T> } | { ok: false; problems: Problem[] } {
  const result = schema.safeParse(value, { reportInput: true, error: listKnownKeys });
  if (result.success) return { ok: true, data: result.data };
  return { ok: false, problems: result.error.issues.flatMap((issue) => problemsOf(issue)) };
}
