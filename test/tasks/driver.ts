// Short ways to drive one task and to judge its answers, the same in one process and over the wire.
import assert from 'node:assert/strict';
import { unverifiedPayload } from '../../src/core/jws.js';
import type { Reason } from '../../src/core/reasons.js';
import { ControlStatus, FindingStatus } from '../../src/gen/phaselock/v1/common.js';
import type { Calls } from '../support/wire.js';

export const eventOf = (jws: string) => JSON.parse(unverifiedPayload(jws));

export const refused = (call: Promise<unknown>, reason: Reason, message = /./) =>
  assert.rejects(call, (error: any) => {
    assert.equal(error.reason, reason, error.cause?.stack ?? error.message);
    assert.match(error.message, message);
    return true;
  });

export function passed({ result }: any) {
  assert.equal(result.verdict.control, ControlStatus.PASS, `${result.verdict.reason}: ${result.verdict.message}`);
  assert.equal(result.verdict.finding, FindingStatus.NO_FINDING);
  return result;
}

const STATUSES = {
  FAIL: [ControlStatus.FAIL, FindingStatus.FINDING],
  ERROR: [ControlStatus.ERROR, FindingStatus.UNKNOWN],
  INSUFFICIENT_DATA: [ControlStatus.INSUFFICIENT_DATA, FindingStatus.UNKNOWN],
};

export function failed({ result }: any, reason: Reason, control: keyof typeof STATUSES = 'FAIL') {
  const { verdict, phase, epoch } = result;
  assert.equal(verdict.reason, reason, verdict.message);
  assert.deepEqual([verdict.control, verdict.finding, phase, epoch], [...STATUSES[control], '', 0]);
  return result;
}

/** The ids that an export gave one disposition. */
export const idsIn = (exported: any, state: string): number[] =>
  exported.dispositions
    .flatMap((each: any) => (each.state === state ? each.itemIds : []))
    .sort((a: number, b: number) => a - b);

export const handleOf = ({ handles }: any, rule: string): string =>
  handles.find(({ grant }: any) => grant.split('.')[0] === rule)?.handle ?? assert.fail(`no handle of ${rule}`);

interface Opened {
  name: { tenant: string; task: string };
  session: string;
  ticket: string;
  agent: Calls;
}

export function drive({ name, session, ticket, agent }: Opened, orchestrator: Calls) {
  /** The orchestrator's methods, about this task. */
  const boss: Calls = Object.fromEntries(
    Object.entries(orchestrator).map(([method, call]) => [method, (request = {}) => call({ ...name, ...request })]),
  );
  const append = (...entries: object[]) => agent.append({ entries });
  const token = async (toPhase = 'pay'): Promise<string> => (await boss.issueTransition({ toPhase })).token;

  async function events(type?: string): Promise<any[]> {
    const all = (await boss.readEvidence({ pageSize: 1000 })).events.map(eventOf);
    return all.filter((event: any) => !type || event.type === type);
  }

  return {
    name,
    session,
    ticket,
    agent,
    boss,
    append,
    token,
    events,
    say: (text: string, labels: string[] = []) => append({ user: { text }, labels }),
    /** The model's answer to a fresh export. Each call is an id, a tool and perhaps its arguments. */
    async turn(text: string, ...calls: string[][]) {
      const { exportId } = await agent.export();
      const toolCalls = calls.map(([id, name, argumentsJson = '{}']) => ({ id, name, argumentsJson }));
      await append({ assistant: { exportId, text, toolCalls } });
      return exportId as string;
    },
    /** Runs an operation with the exported handles of these grant rules. */
    async call(operation: string, rules = ['read'], request: object = {}) {
      const exported = await agent.export();
      return agent.invoke({ operation, handles: rules.map((rule) => handleOf(exported, rule)), ...request });
    },
    texts: async (): Promise<string[]> => (await agent.export()).messages.map(({ text }: any) => text),
    state: async () => (await boss.describeTask()).task,
    /** Each grant's uses left, by name. */
    uses: async () =>
      Object.fromEntries((await boss.describeTask()).task.grants.map((grant: any) => [grant.name, grant.usesLeft])),
    move: async (toPhase = 'pay', summary = '') => passed(await agent.apply({ token: await token(toPhase), summary })),
    reset: async (toPhase = '') => passed(await agent.reset(await boss.issueReset({ reason: 'a test', toPhase }))),
  };
}
export type Task = ReturnType<typeof drive>;

/** A promise that a test resolves by hand. */
export function signal() {
  let resolve!: () => void;
  return { promise: new Promise<void>((given) => (resolve = given)), resolve };
}
