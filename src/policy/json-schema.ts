import { Ajv2020 } from 'ajv/dist/2020.js';
import formats, { type FormatName } from 'ajv-formats';
import { RE2JS } from 're2js';

/** The formats that an argument may have. `url` and `regex` are left out: text can make checking them slow. */
export const FORMATS: FormatName[] = [
  'date',
  'time',
  'date-time',
  'duration',
  'email',
  'hostname',
  'ipv4',
  'ipv6',
  'uri',
  'uri-reference',
  'uuid',
  'int32',
  'int64',
  'float',
  'double',
];

/** Matches in linear time. Ajv tells patterns apart by `toString`, and reads `code` only for standalone output. */
const regExp = Object.assign(
  (pattern: string) => {
    const compiled = RE2JS.compile(RE2JS.translateRegExp(pattern));
    return { test: (text: string) => compiled.test(text), toString: () => pattern };
  },
  { code: 're2js' },
);

/**
 * The validator of operations' arguments, the same in the compiler and at run time. It refuses unknown keywords and
 * formats, never changes the data, and never fetches a schema.
 */
export function createAjv(): Ajv2020 {
  const ajv = new Ajv2020({
    strictTypes: false,
    strictTuples: false,
    allowMatchingProperties: true,
    ownProperties: true,
    addUsedSchema: false,
    logger: false,
    code: { regExp, optimize: false },
  });
  return formats.default(ajv, FORMATS) as Ajv2020;
}
