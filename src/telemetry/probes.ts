// Gauges that ask another service at each scrape.
import { Gauge, type Registry } from 'prom-client';

/** Well inside Prometheus's default scrape timeout of ten seconds. */
const WAIT_MS = 2000;

/** Gives undefined if the service failed or was late. */
export type Probe<Sample> = () => Promise<Sample | undefined>;

/**
 * How many milliseconds another clock is ahead of this process's. It is the least offset that the round trip allows, so a
 * slow answer does not look like skew.
 */
export async function clockOffset(read: () => Promise<number>): Promise<number> {
  const before = Date.now();
  const other = await read();
  return other - Math.max(before, Math.min(other, Date.now()));
}

/** A scrape never fails or hangs on a dependency: the gauges that need it are left out, and its `up` is 0. */
export class Probes {
  readonly #probes = new Map<string, Probe<unknown>>();
  readonly #skews: { clock: string; against: string; offset: Probe<number>; own: Probe<number> }[] = [];

  constructor(private readonly registry: Registry) {
    this.#register('phaselock_dependency_up', 'Whether it answered this scrape in time.', ['dependency'], (gauge) =>
      Array.from(this.#probes, async ([dependency, probe]) =>
        gauge.set({ dependency }, Number((await probe()) !== undefined)),
      ),
    );
    const help = 'How far one clock is ahead of another.';
    this.#register('phaselock_clock_skew_seconds', help, ['clock', 'against'], (gauge) =>
      this.#skews.map(async ({ clock, against, offset, own }) => {
        const [reference, measured] = await Promise.all([offset(), own()]);
        if (reference !== undefined && measured !== undefined)
          gauge.set({ clock, against }, (measured - reference) / 1000);
      }),
    );
  }

  /** Gauges and scrapes that overlap share one read, so a service that hangs is not asked again. */
  add<Sample extends NonNullable<unknown>>(dependency: string, read: () => Promise<Sample>): Probe<Sample> {
    let reading: Promise<Sample | undefined> | undefined;
    const probe = () =>
      (reading ??= new Promise((resolve) => {
        const timer = setTimeout(resolve, WAIT_MS, undefined).unref();
        void read()
          .then(resolve, () => resolve(undefined))
          .finally(() => {
            clearTimeout(timer);
            reading = undefined;
          });
      }));
    this.#probes.set(dependency, probe);
    return probe;
  }

  gauge<Sample>(name: string, help: string, probe: Probe<Sample>, read: (sample: Sample) => number | null): void {
    this.#register(name, help, [], (gauge) => [
      probe().then((sample) => {
        const value = sample === undefined ? null : read(sample);
        if (value === null) gauge.remove({});
        else gauge.set(value);
      }),
    ]);
  }

  /** A gauge with one series for each key of the record. */
  gaugeBy<Sample>(
    name: string,
    help: string,
    label: string,
    probe: Probe<Sample>,
    read: (sample: Sample) => Record<string, number>,
  ): void {
    this.#register(name, help, [label], (gauge) => [
      probe().then((sample) => {
        for (const [key, value] of Object.entries(sample === undefined ? {} : read(sample)))
          gauge.set({ [label]: key }, value);
      }),
    ]);
  }

  /** `offset` gives the `clockOffset` of the reference, and `own` that of the clock, unless it is this process's. */
  skew(clock: string, against: string, offset: Probe<number>, own: Probe<number> = async () => 0): void {
    this.#skews.push({ clock, against, offset, own });
  }

  #register(name: string, help: string, labelNames: string[], fill: (gauge: Gauge) => Promise<void>[]): void {
    let filling: Promise<unknown> | undefined;
    new Gauge({
      name,
      help,
      labelNames,
      registers: [this.registry],
      // One scrape must not empty the gauge while another is filling it.
      async collect() {
        if (!filling) this.reset();
        await (filling ??= Promise.all(fill(this)).finally(() => (filling = undefined)));
      },
    });
  }
}
