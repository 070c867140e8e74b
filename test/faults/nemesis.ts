// Chooses faults, sets them off, and counts those that really fire.
import type { ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { Driver, failureOf } from './driver.js';
import type { History } from './history.js';
import { outagesOf, within } from './outages.js';
import { hopOf, POINTS, STEPS } from './points.js';
import { Random } from './random.js';
import type { Site } from './site.js';
import type { Order } from './supervised.js';

const WAIT_MS = 1500;
const VERBS = { lose: 'lost', delay: 'late', duplicate: 'duplicated', stray: 'late after being given up' };

export class Nemesis {
  readonly fired = new Map<string, number>();
  total = 0;

  constructor(
    private readonly site: Site,
    private readonly history: History,
    private readonly seed: number,
  ) {}

  /** Kills each daemon at each step of the protocol, in a task of its own, and returns those tasks as they were left. */
  async sweep(moments: Order['when'][]): Promise<Driver[]> {
    const { site, history } = this;
    const random = new Random(`${this.seed} sweep`);
    const drivers: Driver[] = [];
    for (const [role, points] of Object.entries(STEPS)) {
      for (const order of points.flatMap((point) =>
        moments.map((when) => ({ action: 'kill' as const, point, when })),
      )) {
        let fired = false;
        for (let tries = 0; !fired; tries++) {
          if (tries === 20) throw new Error(`the ${role} never came to ${order.point}`);
          await Promise.all(site.daemons.map(({ up }) => up));
          const driver = await Driver.open(site, history, random).catch(() => sleep(200, undefined));
          if (!driver) continue;
          // Its agent gives up at the first failure, which leaves recovery to the daemons.
          driver.repeats = false;
          drivers.push(driver);
          const orders = site.replicasOf(role).map((daemon) => daemon.order(order));
          const firing = Promise.race(orders.map((each) => each.fired)).then(() => {
            fired = true;
            for (const each of orders) each.withdraw();
          });
          await failureOf(wholeTask(driver, () => fired));
          await within(200, firing);
          for (const each of orders) each.withdraw();
        }
        this.#count(`kill -9 of a ${role}`);
        await sleep(20);
      }
    }
    return drivers;
  }

  /** Sets off faults, several at a time, for as long as `done` is false and whenever `due` is true. */
  async strike(due: () => boolean, done: () => boolean): Promise<void> {
    const loop = async (name: string, fault: (random: Random) => Promise<void>) => {
      const random = new Random(`${this.seed} ${name}`);
      while (!done()) await (due() ? fault(random) : sleep(5 + random.below(30)));
    };
    const outages = Object.entries(outagesOf(this.site, this.history, new Random(`${this.seed} outages`)));
    let turn = this.seed;
    await Promise.all([
      ...[1, 2, 3].map((index) =>
        loop(`steps ${index}`, (random) => (random.chance(12) ? this.#atTool(random) : this.#atStep(random))),
      ),
      // In turn, so that even a short run has most of them.
      loop('outages', async () => {
        const [kind, outage] = outages[turn++ % outages.length];
        if (await outage()) this.#count(kind);
        await sleep(500);
      }),
    ]);
  }

  async #atStep(random: Random): Promise<void> {
    const role = random.weighted({ sidecar: 5, broker: 5, gateway: 2 });
    const point = random.pick(POINTS[role]);
    // A commit cannot be made twice, and the ledger and the journal are written by nobody else.
    const isMessage = /^(serve|ask|store):/.test(point);
    const repeats = isMessage ? 2 : 0;
    const action = random.weighted({ kill: 2, lose: 3, delay: 2, duplicate: repeats, stray: repeats });
    const when = action === 'duplicate' || action === 'stray' ? 'before' : random.pick(['before', 'after'] as const);
    const target = random.pick(this.site.replicasOf(role));
    await target.up;
    const ms = random.pick([0, 30, 300, 2500]) + (action === 'delay' ? 20 : 0);
    const { fired, withdraw } = target.order({ action, point, when, ms });
    const kind = action === 'kill' ? `kill -9 of a ${role}` : `${hopOf(role, point)}: ${VERBS[action]}`;
    if (
      !(await within(
        WAIT_MS,
        fired.then(() => this.#count(kind)),
      ))
    )
      withdraw();
  }

  async #atTool(random: Random): Promise<void> {
    const { tool } = this.site;
    const faults: Record<string, (response: ServerResponse, body: string) => unknown> = {
      'gateway-tool: lost': (response) => response.destroy(),
      'gateway-tool: late': (response, body) => setTimeout(() => response.end(body), random.pick([300, 1500])),
      'gateway-tool: duplicated': ({ socket }, body) =>
        socket!.write(`HTTP/1.1 200 OK\r\ncontent-length: ${body.length}\r\n\r\n${body}`.repeat(2), () =>
          socket!.end(),
        ),
      'kill -9 of a gateway': (response, body) => {
        random.pick(this.site.gateways).child.kill('SIGKILL');
        response.end(body);
      },
    };
    const [kind, fault] = random.pick(Object.entries(faults));
    const fired = new Promise<void>((resolve) => {
      tool.interferences.push((response, body) => {
        fault(response, body);
        resolve(this.#count(kind));
      });
    });
    await within(WAIT_MS, fired);
  }

  #count(kind: string): void {
    this.total++;
    this.fired.set(kind, (this.fired.get(kind) ?? 0) + 1);
  }
}

/** Takes a task through every step, and stops as soon as a daemon has died. */
async function wholeTask(driver: Driver, stopped: () => boolean): Promise<void> {
  const take = (rule: string) => driver.fresh.get(rule)!.pop()!;
  const steps = [
    () => driver.append('account'),
    () => driver.append('private', true),
    () => driver.invoke('look_up', [take('lookups')]),
    () => driver.transition('act'),
    () => driver.append('kept', true),
    () => driver.invoke('pay', [take('payments'), take('payee')]),
    () => driver.move('requestEdge', { toPhase: 'gather' }),
    () => driver.reset(),
    () => driver.agent('close'),
  ];
  for (const step of steps) if (!stopped()) await step();
}
