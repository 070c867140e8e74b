import { printable } from '../core/problems.js';

/** Every line is spelled out, since names, reasons and labels come from other people. */
export const printLines = (lines: readonly string[]): void => console.log('%s', lines.map(printable).join('\n'));

export const printNote = (line: string): void => console.error('%s', printable(line));

/** One line of JSON, in which what a terminal would obey or hide is escaped too. */
export const printJson = (value: unknown): void =>
  console.log(
    '%s',
    JSON.stringify(value).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
      character.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
    ),
  );

/** Lines of aligned columns. Those from `rightFrom` on are aligned to the right. */
export function table(rows: readonly (readonly (string | number)[])[], rightFrom = Infinity): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const widths: number[] = [];
  for (const row of cells) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const pad = (cell: string, column: number) => cell[column >= rightFrom ? 'padStart' : 'padEnd'](widths[column] ?? 0);
  return cells.map((row) => row.map(pad).join('  ').trimEnd());
}

export const formatTime = (milliseconds: number): string => `${new Date(milliseconds).toISOString().slice(0, 19)}Z`;

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;
