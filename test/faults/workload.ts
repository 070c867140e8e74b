// Clients that work on tasks at random, two to a task, and misbehave as well: they replay and swap handles and tokens.
import { setTimeout as sleep } from 'node:timers/promises';
import { Driver, failureOf } from './driver.js';
import type { History } from './history.js';
import { Random } from './random.js';
import type { Site } from './site.js';
import { namedState } from './states.js';

const WEIGHTS = {
  append: 26,
  export: 20,
  lookUp: 18,
  pay: 8,
  mint: 4,
  race: 3,
  replayHandle: 5,
  replayToken: 2,
  borrow: 2,
  move: 7,
  askApproval: 1,
  cancel: 1,
  reset: 1,
  copyStore: 2,
};

export interface Workload {
  site: Site;
  history: History;
  seed: number;
  /** The tasks that were left open, or whose closing failed. */
  left: Driver[];
  /** Whether agents sometimes vanish and leave their task as it is. */
  abandons: boolean;
  /** The least time that each client's step takes. */
  stepMs?: number;
  copyStore: (driver: Driver) => Promise<unknown>;
  done(): boolean;
}

function stepsFor(driver: Driver, neighbour: () => Driver, random: Random, { copyStore }: Workload) {
  const take = (rule: string) => driver.fresh.get(rule)?.pop();
  const phase = async () => (driver.view ?? (await driver.export())).phase;
  const spend = (operation: string, ...handles: (string | undefined)[]) =>
    handles.includes(undefined) ? driver.export() : driver.invoke(operation, handles as string[]);
  const oldHandle = ({ seen }: Driver) => seen.handles.at(-1 - random.below(12));
  const replayToken = ({ seen }: Driver) => {
    const old = seen.tokens.at(-1 - random.below(2));
    return old ? driver.move(old.method, { token: old.token }) : driver.export();
  };
  const steps: Record<keyof typeof WEIGHTS, () => Promise<unknown>> = {
    append: () => driver.append(random.weighted({ kept: 4, private: 2, turn: 3, account: 1 }), random.chance(30)),
    export: () => driver.export(),
    lookUp: () => spend('look_up', take('lookups')),
    pay: () => spend('pay', take('payments'), take('payee')),
    mint: () => driver.mint('lookups'),
    race() {
      const handle = take('lookups');
      return Promise.all([1, 2, 3].map(() => failureOf(spend('look_up', handle))));
    },
    replayHandle: () => spend('look_up', oldHandle(driver)),
    replayToken: () => replayToken(driver),
    borrow: () =>
      random.chance(70) ? spend('look_up', neighbour().fresh.get('lookups')?.at(-1)) : replayToken(neighbour()),
    async move() {
      if ((await phase()) === 'gather') await driver.transition('act');
      else await driver.move('requestEdge', { toPhase: 'gather' });
    },
    askApproval: () => driver.move('requestEdge', { toPhase: 'act' }),
    async cancel() {
      const moving = failureOf(driver.transition((await phase()) === 'act' ? 'gather' : 'act'));
      await sleep(random.below(60));
      await failureOf(driver.orchestrator('cancelTransition'));
      const failure = await moving;
      if (failure) throw failure;
    },
    reset: () => driver.reset(),
    copyStore: () => copyStore(driver),
  };
  return steps;
}

const STUCK = /^(CONTEXT_|TASK_QUARANTINED|TRANSITION_|OPERATION_BLOCKED|APPROVAL_PENDING|LEASE_|TOKEN_STALE)/;

/** Returns whether the agent vanished. */
async function work(driver: Driver, neighbour: () => Driver, random: Random, workload: Workload): Promise<boolean> {
  const steps = stepsFor(driver, neighbour, random, workload);
  let refusedInARow = 0;
  for (let left = 20 + random.below(40); left > 0 && !workload.done(); left--) {
    const pace = workload.stepMs && sleep(workload.stepMs);
    const failure = await failureOf(steps[random.weighted(WEIGHTS)]().finally(() => pace));
    refusedInARow = failure && STUCK.test(failure.reason) ? refusedInARow + 1 : 0;
    if (failure?.reason === 'EXPORT_STALE' || failure?.reason === 'EDGE_NOT_ALLOWED') driver.view = undefined;
    if (failure?.control === 'ERROR' && workload.abandons && random.chance(5)) return true;
    if (failure?.control === 'ERROR' || refusedInARow > 0) await sleep(60);
    if (refusedInARow > 1) await failureOf(namedState(driver).then((state) => state?.command()));
  }
  return workload.done();
}

/** Keeps `lanes` tasks at work until the workload is done. */
export async function runWorkload(workload: Workload, lanes: number): Promise<void> {
  const { site, history, seed, left } = workload;
  const current: Driver[] = [];
  async function lane(index: number): Promise<void> {
    const random = new Random(`${seed} lane ${index}`);
    while (!workload.done()) {
      if (await failureOf(Driver.open(site, history, random).then((opened) => (current[index] = opened)))) {
        await sleep(100);
        continue;
      }
      const driver = current[index];
      const neighbour = () => random.pick(current) ?? driver;
      const vanished = (await Promise.all([1, 2].map(() => work(driver, neighbour, random, workload)))).includes(true);
      const close = () => (random.chance(50) ? driver.agent('close') : driver.orchestrator('closeTask'));
      if (vanished || (await failureOf(close()))) left.push(driver);
    }
  }
  await Promise.all(Array.from({ length: lanes }, (_, index) => lane(index)));
}
