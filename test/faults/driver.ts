// The calls of one task's agent and orchestrator, as they are on the wire, each recorded in the history.
import { PhaselockError } from '../../src/core/errors.js';
import { errorOf } from '../../src/core/verdict.js';
import type { Calls } from '../support/wire.js';
import { payloadOf, type History, type TaskHistory } from './history.js';
import type { Random } from './random.js';
import { TENANTS, type Site } from './site.js';

let lastTask = 0;

export class Driver {
  /** The newest export. */
  view: any;
  /** Handles that it has not tried yet, by grant rule. */
  readonly fresh = new Map<string, string[]>();
  /** What there is to replay. */
  readonly seen = { handles: [] as string[], tokens: [] as { token: string; method: string }[] };
  /** Whether it ever sends a request again. */
  repeats = true;
  #planted = 0;

  private constructor(
    readonly site: Site,
    readonly history: History,
    readonly task: TaskHistory,
    readonly agents: Calls[],
    private readonly random: Random,
  ) {}

  static async open(site: Site, history: History, random: Random): Promise<Driver> {
    const number = ++lastTask;
    // Tasks of different tenants share their names.
    const naming = { tenant: TENANTS[number % TENANTS.length], task: `task-${Math.floor(number / TENANTS.length)}` };
    const { name, session, agents } = await counted(history, () => site.openTask(naming));
    const task = { number, name, session, appends: [], exports: [], calls: new Map(), passes: [] };
    history.tasks.push(task);
    return new Driver(site, history, task, agents, random);
  }

  plant(kind: string): string {
    return `${kind}_${this.task.number}_${++this.#planted}`;
  }

  /** Calls either sidecar. A verdict other than PASS is thrown like any other refusal. */
  agent(method: string, request: object = {}): Promise<any> {
    return counted(this.history, async () => {
      const response = await this.random.pick(this.agents)[method](request);
      if (response.result?.verdict.reason) throw errorOf(response.result.verdict);
      return response;
    });
  }

  orchestrator(method: string, request: object = {}): Promise<any> {
    return counted(this.history, () => this.site.orchestrator[method]({ ...this.task.name, ...request }));
  }

  async append(kind: 'kept' | 'private' | 'account' | 'turn', withExport = false): Promise<void> {
    const value = this.plant(kind);
    const entry =
      kind === 'turn'
        ? { assistant: { exportId: (this.view ?? (await this.export())).exportId, text: value } }
        : { user: { text: `about ${value}` }, labels: kind === 'private' ? ['private'] : [] };
    const request = { entries: [entry], requestId: this.plant('request'), export: withExport ? {} : undefined };
    await this.#persistently(async () => {
      const started = this.history.tick();
      const { itemIds, revision, receipt, export: exported } = await this.agent('append', request);
      this.task.appends.push({ value, itemId: itemIds[0], revision, receipt, ended: this.history.tick() });
      if (exported) this.#saw(exported, started);
    });
  }

  async export(): Promise<any> {
    const started = this.history.tick();
    return this.#saw(await this.agent('export'), started);
  }

  async mint(grant: string): Promise<void> {
    const { handles, epoch } = await this.agent('mint', { grant, count: 3 });
    this.#got(handles, epoch);
  }

  async invoke(operation: string, handles: string[]): Promise<void> {
    const mark = this.plant('call');
    const replies: string[] = [];
    this.task.calls.set(mark, { handles, replies });
    const request = { operation, handles, argumentsJson: JSON.stringify({ mark }), callId: this.plant('id') };
    await this.#persistently(async () => {
      const response = await this.agent('invoke', request);
      if (response.reply) replies.push(response.reply.body);
      this.#got(response.handles, payloadOf(response.receipt).epoch);
    });
  }

  /** `method` is apply, reset or requestEdge. */
  async move(method: string, request: { token?: string; toPhase?: string }): Promise<void> {
    const { token } = request;
    const requestId = this.plant('request');
    if (token) this.seen.tokens.push({ token, method });
    await this.#persistently(async () => {
      const { epoch, receipt } = (await this.agent(method, { ...request, requestId })).result;
      this.task.passes.push({ token, requestId, epoch, receipt, ended: this.history.tick() });
    });
    this.view = undefined;
    this.fresh.clear();
  }

  async transition(toPhase: string): Promise<void> {
    await this.move('apply', { token: (await this.orchestrator('issueTransition', { toPhase })).token });
  }

  async reset(): Promise<void> {
    await this.move('reset', { token: (await this.orchestrator('issueReset', { reason: 'test' })).token });
  }

  /** Some clients send a request again after an outage, and a few do so even before or after its answer. */
  async #persistently(send: () => Promise<void>): Promise<void> {
    if (!this.repeats) return send();
    const impatient = this.random.chance(6) && failureOf(send());
    try {
      await send().finally(() => impatient);
      if (!this.random.chance(4)) return;
    } catch (error) {
      if (!(error instanceof PhaselockError && error.control === 'ERROR' && this.random.chance(60))) throw error;
      return send();
    }
    await send().catch(() => {});
  }

  #saw(exported: any, started: number): any {
    const { epoch, revision, receipt, messages, handles } = exported;
    const items = new Map<number, string>(
      messages.map(({ itemId, text, toolCalls }: any) => [
        itemId,
        [text, ...toolCalls.map((call: any) => call.argumentsJson)].join(' '),
      ]),
    );
    this.task.exports.push({ started, epoch, revision, receipt, items });
    this.#got(handles, epoch);
    return (this.view = exported);
  }

  #got(handles: { handle: string; grant: string }[], epoch: number): void {
    for (const { handle, grant } of handles) {
      if (this.history.handles.has(handle)) continue;
      this.history.handles.set(handle, { task: this.task.number, epoch });
      this.seen.handles.push(handle);
      const [rule] = /^[a-z]+/.exec(grant)!;
      this.fresh.set(rule, [...(this.fresh.get(rule) ?? []), handle]);
    }
  }
}

async function counted<Result>(history: History, call: () => Promise<Result>): Promise<Result> {
  try {
    const result = await call();
    history.count('ok');
    return result;
  } catch (error) {
    if (!(error instanceof PhaselockError)) throw error;
    history.count(error.reason);
    for (const listener of history.listeners) listener(`${error.reason}: ${error.message}`);
    throw error;
  }
}

/** The refusal or outage that `work` ends in, if any. Anything else that it throws is a fault of the test. */
export const failureOf = (work: Promise<unknown>): Promise<PhaselockError | undefined> =>
  work.then(
    () => undefined,
    (error) => (error instanceof PhaselockError ? error : Promise.reject(error)),
  );
