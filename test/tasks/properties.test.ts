// Seeded runs of random inputs, each held against a model that is simple enough to be plainly right.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ControlStatus } from '../../src/gen/phaselock/v1/common.js';
import { handleOf, type Task } from './driver.js';
import { MINUTE } from './policy.js';
import { useWorlds } from './world.js';

const RUNS = { seed: 20_270_102, numRuns: 25 };
const reasonOf = (call: Promise<any>): Promise<string> =>
  call.then(
    ({ result }) => (result && result.verdict.control !== ControlStatus.PASS ? result.verdict.reason : 'PASS'),
    (error) => error.reason,
  );

/** A user message or, with calls, a turn and its results. Returns the texts, each of which starts with `name`. */
async function addExchange(task: Task, name: string, calls: number | null, labels: string[] = []): Promise<string[]> {
  if (calls === null) return task.say(name, labels).then(() => [name]);
  const { exportId } = await task.agent.export();
  const ids = Array.from({ length: calls }, (_, index) => `${name}/${index}`);
  const toolCalls = ids.map((id) => ({ id, name: 'search' }));
  const results = ids.map((callId) => ({ localResult: { exportId, callId, text: callId } }));
  await task.append({ assistant: { exportId, text: name, toolCalls }, labels }, ...results);
  return [name, ...ids];
}
const calls = fc.option(fc.nat(2), { freq: 2 });

describe('against a simple model', () => {
  const start = useWorlds();

  it('[T17] projection keeps just the exchanges whose own and inherited labels cross', async () => {
    const { world } = await start();
    const labels = fc.oneof(fc.constant([]), fc.subarray(['public', 'customer', 'internal']));
    const property = fc.asyncProperty(fc.array(fc.tuple(calls, labels), { maxLength: 8 }), async (exchanges) => {
      const task = await world.open();
      const expected: string[] = [];
      let tainted = false;
      for (const [index, [count, own]] of exchanges.entries()) {
        const texts = await addExchange(task, `#${index}`, count, own);
        const [removed, tombstoned] = [own.includes('internal'), own.includes('customer')];
        const dropped = removed || (count !== null && tainted) || (tombstoned && texts.length > 1);
        if (!dropped) expected.push(...(tombstoned ? ['[tombstone:customer]'] : texts));
        tainted ||= removed || tombstoned;
      }
      await task.move();
      assert.deepEqual(await world.through(task).texts(), expected);
    });
    await fc.assert(property, RUNS);
  });

  it('[R7, P5] the window is the first request and the newest whole exchanges, evicted in chunks', async () => {
    const { world } = await start();
    let version = 1;
    const input = fc.tuple(
      fc.integer({ min: 4, max: 9 }),
      fc.integer({ min: 30, max: 100 }),
      fc.array(calls, { minLength: 5, maxLength: 10 }),
    );
    const property = fc.asyncProperty(input, async ([maxMessages, evictToPercent, exchanges]) => {
      await world.publish(
        world.compile(
          (file) => ((file.version = ++version), Object.assign(file.context, { maxMessages, evictToPercent })),
        ),
      );
      const task = await world.open();
      await task.say('first');
      const tail: string[][] = [];
      const size = () => 1 + tail.flat().length;
      for (const [index, count] of exchanges.entries()) {
        tail.push(await addExchange(task, `#${index}`, count));
        const goal = size() > maxMessages ? Math.floor((maxMessages * evictToPercent) / 100) : maxMessages;
        while (size() > goal && tail.length > 1) tail.shift();
        assert.deepEqual(await task.texts(), ['first', ...tail.flat()]);
      }
    });
    await fc.assert(property, { ...RUNS, numRuns: 15 });
  });

  it('[T2, H13, H22] a task and its handles answer every sequence of commands as the model does', async () => {
    const { world } = await start((file) => (file.limits.maxHandles = 100));
    const kinds = ['mint', 'mint', 'use', 'use', 'use', 'use', 'issue', 'apply', 'apply', 'cancel', 'wait', 'revoke'];
    const commands = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(1)), { minLength: 25, maxLength: 40 });
    const seen = new Set<string>();
    const property = fc.asyncProperty(commands, async (sequence) => {
      const task = await world.open();
      const handles: { handle: string; state: string; expiresAt: number }[] = [];
      const tokens: { token: string; used: boolean; expiresAt: number }[] = [];
      const model = {
        pending: undefined as unknown,
        revoked: false,
        /** How many tokens had been issued at the last revocation. Only a later one lifts it. */
        barredUpTo: 0,
        grantEnds: world.time.now + 60 * MINUTE,
        left: 5,
        total: 8,
        epoch: 1,
      };
      const callsBefore = world.bank.seen.length;
      const revokeAll = () => handles.forEach((each) => (each.state ||= 'HANDLE_REVOKED'));
      const grantRefusal = () =>
        (model.revoked && 'GRANT_REVOKED') ||
        (world.time.now >= model.grantEnds && 'GRANT_EXPIRED') ||
        (Math.min(model.left, model.total) === 0 && 'GRANT_SPENT');
      const check = async (call: Promise<any>, refusal: any) => {
        assert.equal(await reasonOf(call), refusal || 'PASS');
        seen.add(refusal || 'PASS');
        return !refusal && call;
      };
      for (const [kind, back] of sequence) {
        const { now } = world.time;
        const frozen = model.pending && 'TRANSITION_PENDING';
        const [handle, token] = [handles.at(-1 - back), tokens.at(-1 - back)];
        if (kind === 'wait') world.advance(6 * MINUTE);
        if (kind === 'mint') {
          const minted = await check(task.agent.mint({ grant: 'read' }), frozen || grantRefusal());
          if (minted)
            handles.push({
              handle: handleOf(minted, 'read'),
              state: '',
              expiresAt: Math.min(now + 10 * MINUTE, model.grantEnds),
            });
        }
        if (kind === 'use' && handle) {
          const refusal = frozen || handle.state || (now >= handle.expiresAt && 'HANDLE_EXPIRED') || grantRefusal();
          if (await check(task.agent.invoke({ operation: 'get_audit', handles: [handle.handle] }), refusal)) {
            handle.state = 'HANDLE_REPLAYED';
            Object.assign(model, { left: model.left - 1, total: model.total - 1 });
          }
        }
        if (kind === 'issue') {
          const issued = await task.boss.issueReset({ reason: 'a test' });
          model.pending = tokens[tokens.push({ token: issued.token, used: false, expiresAt: now + 5 * MINUTE }) - 1];
        }
        if (kind === 'apply' && token) {
          const refusal =
            (token.used && 'TOKEN_REPLAY') ||
            (token !== model.pending && 'TOKEN_INVALID') ||
            (now >= token.expiresAt && 'TOKEN_EXPIRED');
          if (await check(task.agent.reset({ token: token.token }), refusal)) {
            token.used = true;
            revokeAll();
            Object.assign(model, {
              pending: undefined,
              revoked: false,
              grantEnds: now + 60 * MINUTE,
              left: tokens.indexOf(token) < model.barredUpTo ? 0 : 5,
              epoch: model.epoch + 1,
            });
          }
        }
        if (kind === 'cancel' && (await check(task.boss.cancelTransition(), !frozen && 'NO_TRANSITION')))
          model.pending = undefined;
        if (kind === 'revoke' && back) {
          await task.boss.revoke();
          Object.assign(model, { revoked: true, barredUpTo: tokens.length });
          revokeAll();
        }
      }
      assert.deepEqual(
        [(await task.state()).epoch, world.bank.seen.length - callsBefore],
        [model.epoch, 8 - model.total],
      );
    });
    await fc.assert(property, { ...RUNS, numRuns: 40 });
    assert.ok(seen.size >= 10, `the runs reached only ${[...seen].join()}`);
  });
});
