import { quote } from '../../core/errors.js';
import { formatTime, table } from '../terminal.js';
import type { Frame } from './frame.js';

const perSecond = (rate: number): string => rate.toFixed(rate < 100 ? 1 : 0);
const milliseconds = (seconds?: number): string => (seconds === undefined ? '-' : (seconds * 1000).toFixed(2));
const mebibytes = (bytes: number): string => (bytes / 2 ** 20).toFixed(0);
const percent = (share: number): string => (share * 100).toFixed(0);

/** The heading of each table, then as many of its rows as `height` allows. */
function fit(tables: readonly string[][], height: number): string[] {
  const room = tables.map((lines) => lines.length);
  while (room.reduce((total, lines) => total + lines + 1, 0) > height && Math.max(...room) > 2) {
    const longest = Math.max(...room);
    room[room.indexOf(longest)] = longest - 1;
  }
  return tables.flatMap(([heading = '', ...rows], index) => {
    const shown = (room[index] ?? 0) - 1;
    const cut = rows.length > shown ? [...rows.slice(0, shown - 1), `... ${rows.length - shown + 1} more`] : rows;
    return ['', heading, ...cut];
  });
}

export function screenOf({ daemons, methods, refusals }: Frame, width: number, height: number): string[] {
  const daemonRows = daemons.map((daemon) =>
    'down' in daemon
      ? [daemon.endpoint, 'DOWN', '-', '-', daemon.down]
      : [
          daemon.endpoint,
          daemon.role,
          `${percent(daemon.cpu)}%`,
          `${mebibytes(daemon.memory)} MiB`,
          daemon.notes.join(', '),
        ],
  );
  const methodRows = methods.map(({ method, rate, refused, p50, p99, total }) => [
    method.replace('Service/', '/'),
    ...[rate, refused].map(perSecond),
    ...[p50, p99].map(milliseconds),
    total,
  ]);
  const refusalRows = refusals.map(({ reason, verdict, rate, total }) => [reason, verdict, perSecond(rate), total]);
  const tables = [
    table([['ENDPOINT', 'ROLE', 'CPU', 'MEMORY', 'STATE'], ...daemonRows]),
    table([['METHOD', 'CALLS/S', 'REFUSED/S', 'P50 MS', 'P99 MS', 'TOTAL'], ...methodRows], 1),
    table([['REFUSED FOR', 'VERDICT', 'CALLS/S', 'TOTAL'], ...refusalRows], 2),
  ];
  const lines = [`phaselock top  ${formatTime(Date.now())}  q quits`, ...fit(tables, height - 1)];
  return lines.slice(0, height).map((line) => line.slice(0, width - 1));
}

/** `key=value` lines. What did not move in the interval is left out. */
export function linesOf({ daemons, methods, refusals }: Frame): string[] {
  const moved = ({ rate }: { rate: number }) => rate > 0;
  const lines = [
    ...daemons.map((daemon) =>
      'down' in daemon
        ? `endpoint=${daemon.endpoint} up=0 cause=${quote(daemon.down)}`
        : `endpoint=${daemon.endpoint} up=1 role=${daemon.role} cpu_percent=${percent(daemon.cpu)} ` +
          `rss_mib=${mebibytes(daemon.memory)} state=${JSON.stringify(daemon.notes.join(', '))}`,
    ),
    ...methods
      .filter(moved)
      .map(
        ({ method, rate, refused, p50, p99, total }) =>
          `method=${method} per_second=${perSecond(rate)} refused_per_second=${perSecond(refused)} ` +
          `p50_ms=${milliseconds(p50)} p99_ms=${milliseconds(p99)} total=${total}`,
      ),
    ...refusals
      .filter(moved)
      .map(
        ({ reason, verdict, rate, total }) =>
          `reason=${reason} verdict=${verdict} per_second=${perSecond(rate)} total=${total}`,
      ),
  ];
  return lines.map((line) => `${formatTime(Date.now())} ${line}`);
}
