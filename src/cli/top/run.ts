import { setTimeout as sleep } from 'node:timers/promises';
import { readDevFile } from '../../client/settings.js';
import { UsageError } from '../../core/errors.js';
import { duration } from '../../core/units.js';
import { devFolder } from '../connection.js';
import { printLines } from '../terminal.js';
import { frameOf, type Frame } from './frame.js';
import { linesOf, screenOf } from './render.js';
import { metricsUrl, scrape, type Scrape } from './scrape.js';

export interface TopFlags {
  readonly dev?: string;
  readonly interval: string;
  readonly count?: string;
}

// The alternate screen, with the cursor hidden.
const ENTER = '\x1b[?1049h\x1b[?25l';
const LEAVE = '\x1b[?25h\x1b[?1049l';
const HOME = '\x1b[H';
const CLEAR_LINE = '\x1b[K';
const CLEAR_REST = '\x1b[J';
const QUIT_KEYS = ['q', 'Q', '\x03', '\x04'];

async function endpoints(given: readonly string[], flags: TopFlags): Promise<URL[]> {
  const folder = given.length === 0 || flags.dev ? devFolder(flags) : undefined;
  const dev = folder === undefined ? undefined : await readDevFile(folder);
  const urls = [...(dev ? [dev.metrics, dev.brokerMetrics, dev.gatewayMetrics] : []), ...given].map(metricsUrl);
  if (urls.length === 0) throw new UsageError('give the URL of at least one metrics endpoint, or --dev');
  return [...new Map(urls.map((url) => [url.href, url])).values()];
}

/** Takes the terminal over until the process ends, however it does. Returns the function that draws. */
function takeScreen(): (frame: Frame) => void {
  const { stdin, stdout } = process;
  let last: Frame | undefined;
  const draw = () => {
    const lines = last ? screenOf(last, stdout.columns || 80, stdout.rows || 24) : [];
    stdout.write(`${HOME}${lines.join(`${CLEAR_LINE}\n`)}${CLEAR_REST}`);
  };
  stdout.on('resize', draw).write(ENTER);
  process.once('exit', () => stdout.write(LEAVE));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.once(signal, () => process.exit());
  if (stdin.isTTY) {
    stdin.setRawMode(true).on('data', (keys) => QUIT_KEYS.some((key) => keys.includes(key)) && process.exit());
    stdin.unref();
  }
  return (frame) => {
    last = frame;
    draw();
  };
}

export async function top(given: readonly string[], flags: TopFlags): Promise<void> {
  const intervalMs = duration.safeParse(flags.interval).data ?? 0;
  if (intervalMs < 100 || intervalMs > 86_400_000) throw new UsageError('--interval takes a duration from 100ms to 1d');
  if (!/^[1-9]\d*$/.test(flags.count ?? '1')) throw new UsageError('--count takes a whole number from 1');
  const urls = await endpoints(given, flags);
  const draw = process.stdout.isTTY && process.env['TERM'] !== 'dumb' ? takeScreen() : undefined;
  // The reader has gone, as `head` does.
  process.stdout.on('error', () => process.exit());

  const lastGood = new Map<URL, Scrape>();
  async function read(url: URL) {
    const [before, now] = [lastGood.get(url), await scrape(url)];
    if (typeof now !== 'string') lastGood.set(url, now);
    return { endpoint: url.pathname === '/metrics' ? url.host : url.host + url.pathname, before, now };
  }
  for (let round = 0; round <= Number(flags.count ?? Infinity); round++) {
    if (round > 0) await sleep(intervalMs);
    const frame = frameOf(await Promise.all(urls.map(read)));
    if (draw) draw(frame);
    else if (round > 0) printLines(linesOf(frame));
  }
  if (lastGood.size === 0) throw new UsageError('no endpoint answered');
}
