// A schema sees a number as a double, while the tool gets its digits. These are the numbers for which the two differ.
import { fail } from '../core/errors.js';

const MAY_ROUND = /[\d.]{16}|\d[eE]/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A magnitude as 0.`digits` times ten to the `exponent`, with no zero at either end of the digits. */
function decimal(literal: string): { digits: string; exponent: number } {
  const [mantissa = '', power = '0'] = literal.replace(/^-/, '').split(/e/i);
  const [whole = '', fraction = ''] = mantissa.split('.');
  const all = whole + fraction;
  const first = all.search(/[1-9]/);
  if (first < 0) return { digits: '', exponent: -Infinity };
  let end = all.length;
  while (all[end - 1] === '0') end--;
  return { digits: all.slice(first, end), exponent: whole.length - first + Number(power) };
}

/** Places on either side of the point that an exponent may stand for. */
const MAX_EXPONENT = 40;

/** The same number, digit for digit, with no exponent. */
export function writtenOut(literal: string): string {
  const { digits, exponent } = decimal(literal);
  if (digits === '') return '0';
  if (Math.abs(exponent) > MAX_EXPONENT) {
    fail('ARGUMENTS_INVALID', 'the arguments hold a number too large or too small for a URL, a header or a form');
  }
  const whole = exponent > 0 ? digits.slice(0, exponent).padEnd(exponent, '0') : '0';
  const fraction = exponent > 0 ? digits.slice(exponent) : '0'.repeat(-exponent) + digits;
  return `${literal.startsWith('-') ? '-' : ''}${whole}${fraction && `.${fraction}`}`;
}

const bits = new BigInt64Array(1);
const double = new Float64Array(bits.buffer);

/** The double on the far side of the literal from the one that it parses to, or the literal if none is lost. */
function farNeighbour(literal: string): string {
  const value = Number(literal);
  if (Math.abs(value) >= Number.MAX_VALUE) fail('ARGUMENTS_INVALID', 'the arguments hold a number that is too large');
  const [exact, seen] = [decimal(literal), decimal(String(value))];
  if (exact.digits === seen.digits && exact.exponent === seen.exponent) return literal;
  // Both neighbours are whole here, so the pair would pass for an integer.
  if (Math.abs(value) >= 2 ** 52 && exact.digits.length > exact.exponent) {
    fail('ARGUMENTS_INVALID', 'the arguments hold a number too large for its fraction to be checked');
  }
  const larger = exact.exponent === seen.exponent ? exact.digits > seen.digits : exact.exponent > seen.exponent;
  double[0] = value;
  bits[0] = (bits[0] ?? 0n) + (larger ? 1n : -1n);
  return String(double[0]);
}

/**
 * Valid JSON with each inexact number rounded the other way. The true values lie between the two readings, so a bound
 * that holds for both holds for them.
 */
export const roundedTheOtherWay = (json: string): string =>
  MAY_ROUND.test(json)
    ? json.replace(STRING_OR_NUMBER, (token) => (token.startsWith('"') ? token : farNeighbour(token)))
    : json;
