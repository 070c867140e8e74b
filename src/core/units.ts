import { z } from 'zod';

/** Largest first. */
type Units = Readonly<Record<string, number>>;

const TIME: Units = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const BINARY: Units = { GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10, B: 1 };
const SIZE: Units = { ...BINARY, GB: 1e9, MB: 1e6, kB: 1e3 };

// Three decimals are left out, since `1.500s` is a thousand times longer in half of Europe.
const AMOUNT = String.raw`\d{1,15}(?:\.\d{1,2})?`;
const DURATION = new RegExp(`^(?:${AMOUNT} ?(?:ms|[dhms]) ?){1,5}$`);
const BYTE_SIZE = new RegExp(`^${AMOUNT} ?(?:${Object.keys(SIZE).join('|')})?$`);
const MAX_DURATION_MS = 3650 * 86_400_000;

function sum(text: string, units: Units): number {
  const terms = [...text.matchAll(/([\d.]+) ?([a-z]*)/gi)];
  return terms.reduce((total, [, amount, unit]) => total + Number(amount) * (units[unit ?? ''] ?? 1), 0);
}

function refuse(context: z.RefinementCtx, message: string, suggestion: string): never {
  context.addIssue({ code: 'custom', message, params: { suggestion } });
  return z.NEVER;
}

const written = z.union([z.string(), z.number()]);

/** `500ms`, `90s`, `15m`, `1h30m` or `90d`, as milliseconds. */
export const duration = written.transform((input, context) => {
  const text = String(input).trim();
  if (/^\d{1,15}$/.test(text)) {
    return refuse(context, `${text} has no unit`, `write ${text}s for seconds or ${text}ms for milliseconds`);
  }
  if (!DURATION.test(text)) return refuse(context, 'is not a duration', 'write it like 500ms, 90s, 15m, 1h30m or 7d');
  const milliseconds = Math.round(sum(text, TIME));
  return milliseconds <= MAX_DURATION_MS ? milliseconds : refuse(context, 'is too long', 'the most is 3650d');
});

/** `64KiB`, `1MiB`, `5MB` or a plain number of bytes, as bytes. */
export const byteSize = written.transform((input, context) => {
  const text = String(input).trim();
  const bytes = BYTE_SIZE.test(text) ? sum(text, SIZE) : NaN;
  return Number.isSafeInteger(bytes)
    ? bytes
    : refuse(
        context,
        'is not a size in whole bytes',
        'write it like 4096, 64KiB or 1MiB (kB and MB count in thousands)',
      );
});

function inLargestUnit(amount: number, units: Units): string {
  const [unit, size] = Object.entries(units).find(([, each]) => amount % each === 0) ?? ['', 1];
  return `${amount / size}${unit}`;
}

export const formatDuration = (milliseconds: number): string => inLargestUnit(milliseconds, TIME);
export const formatByteSize = (bytes: number): string => inLargestUnit(bytes, BINARY);
