import { quote, UsageError } from '../core/errors.js';
import { duration } from '../core/units.js';

export function durationFlag(flag: string, text: string): number {
  const { data } = duration.safeParse(text);
  if (data === undefined) throw new UsageError(`${flag} takes a duration such as 90s, 12h or 30d, not ${quote(text)}`);
  return data;
}
