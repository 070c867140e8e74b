// The small values that a policy file is made of.
import { z } from 'zod';
import { quote } from '../../core/errors.js';
import { byteSize, duration } from '../../core/units.js';

export const NAME = /^[A-Za-z][\w-]{0,63}$/;
export const name = z.string().regex(NAME, 'must be a letter and then up to 63 letters, digits, _ or -');

/** Cannot be `..` or hold a slash, since it becomes part of secrets' paths. */
export const tenant = z
  .string()
  .regex(/^[A-Za-z0-9][\w.-]{0,63}$/, 'must be a letter or digit and then up to 63 letters, digits, _, . or -');

export const text = z.string().trim().min(1, 'must not be empty');
export const count = z.int().min(1, 'must be at least 1');
export const period = duration.refine((milliseconds) => milliseconds > 0, 'must be longer than zero');
export const wait = period.refine((milliseconds) => milliseconds <= 86_400_000, 'must be at most 1d');
export const size = byteSize.refine((bytes) => bytes > 0, 'must be more than zero');

/** For what travels in one message between the daemons. That holds 32 MiB, which leaves room for encoding and receipts. */
export const sizeUpTo = (mebibytes: number) =>
  size.refine((bytes) => bytes <= mebibytes * 2 ** 20, `must be at most ${mebibytes}MiB, to fit in one message`);

export const pointer = z.string().regex(/^\/(?:[^~]|~[01])*$/, 'must be a JSON pointer, like /payee/iban');
export const headerName = z.string().regex(/^[\w!#$%&'*+.^`|~-]{1,128}$/, 'is not a valid header name');
export const headerText = z.string().regex(/^[ -~]*$/, 'must be printable ASCII on one line');

/** A list in which nothing appears twice. */
export const setOf = <T extends z.ZodType<string>>(member: T) =>
  z.array(member).superRefine((members, context) => {
    const seen = new Set<string>();
    members.forEach((each, index) => {
      if (seen.has(each))
        context.addIssue({ code: 'custom', path: [index], message: `${quote(each)} is listed twice` });
      seen.add(each);
    });
  });

export const names = setOf(name).default([]);
export const byName = <T extends z.ZodType>(member: T) => z.record(name, member).default({});
