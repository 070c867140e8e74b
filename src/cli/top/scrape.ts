import { messageOf, quote, UsageError } from '../../core/errors.js';

const TIMEOUT_MS = 4000;
const MAX_BYTES = 16 * 1024 * 1024;
const SAMPLE = /^(phaselock_\w+)(?:\{(.*)\})? (\S+)$/;
const LABEL = /(\w{1,64})="([^"]{0,256})"/g;

export interface Sample {
  readonly name: string;
  readonly labels: Readonly<Record<string, string | undefined>>;
  readonly value: number;
}

export interface Scrape {
  /** In milliseconds, by a clock that does not jump. */
  readonly at: number;
  /** By the series' name and labels. */
  readonly samples: ReadonlyMap<string, Sample>;
}

/** The scheme and the path may be left out. */
export function metricsUrl(text: string): URL {
  const url = URL.parse(text.includes('://') ? text : `http://${text}`);
  if (url?.username || url?.password) throw new UsageError('a metrics URL cannot hold a user or a password');
  if (!url || !/^https?:$/.test(url.protocol))
    throw new UsageError(`${quote(text)} is neither host:port nor an HTTP URL`);
  if (url.pathname === '/') url.pathname = '/metrics';
  return url;
}

/** Reads Phaselock's own series, whose label values need no escapes. */
export function parseSamples(text: string): Map<string, Sample> {
  const samples = new Map<string, Sample>();
  for (const line of text.split('\n')) {
    const [, name, labelText = '', value] = SAMPLE.exec(line) ?? [];
    if (!name || !Number.isFinite(Number(value))) continue;
    const labels = Object.fromEntries(Array.from(labelText.matchAll(LABEL), ([, key = '', label]) => [key, label]));
    samples.set(`${name}{${labelText}}`, { name, labels, value: Number(value) });
  }
  return samples;
}

/** Gives the cause instead if the endpoint cannot be read. */
export async function scrape(url: URL): Promise<Scrape | string> {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS), redirect: 'manual' });
    const chunks: Uint8Array[] = [];
    let bytes = 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      if ((bytes += chunk.length) > MAX_BYTES) return 'its answer is too large';
      chunks.push(chunk);
    }
    if (!response.ok) return `it answered ${response.status}`;
    const samples = parseSamples(Buffer.concat(chunks).toString());
    return samples.size > 0 ? { at: performance.now(), samples } : 'it has no Phaselock metrics';
  } catch (error) {
    const { cause } = error as { cause?: { code?: string } };
    return cause?.code ?? messageOf(cause ?? error);
  }
}
