// AID-I-004.007-G002: grants, handles and calls.
import assert from 'node:assert/strict';
import { keyedDigest, sha256 } from '../../src/core/digest.js';
import { PhaselockError } from '../../src/core/errors.js';
import { unverifiedPayload } from '../../src/core/jws.js';
import { verifyExecution } from '../../src/evidence/execution.js';
import { verifyReceipt } from '../../src/evidence/receipt.js';
import { mintHandle } from '../../src/broker/handles/ledger.js';
import { Outcome } from '../../src/gen/phaselock/v1/common.js';
import { markNeverSent } from '../../src/rpc/failures.js';
import { eventually } from '../support/server-process.js';
import { eventOf, failed, handleOf, idsIn, refused, signal } from './driver.js';
import { ACCESS_TOKEN, API_KEY, IBAN, MINUTE } from './policy.js';
import { lostReply, outage, useWorlds, type Interceptor } from './world.js';

/** A gateway answers its first request by asking for the policy. */
const askForPolicy: Interceptor = (proceed) => proceed();

describe('a handle', () => {
  const start = useWorlds();

  async function ready() {
    const { world, task } = await start();
    const handle = handleOf(await task.agent.export(), 'read');
    const digest = keyedDigest(world.keys.active('pepper').material, handle);
    const row = async () => (await world.database.query<any>('SELECT * FROM handles WHERE digest = ?', digest))[0];
    const invoke = (request = {}) => task.agent.invoke({ operation: 'get_audit', handles: [handle], ...request });
    return { world, task, handle, digest, row, invoke };
  }

  it('[H2, H3, H4, H9, H12] is random, bound to its task and epoch, and stored only as a keyed digest', async () => {
    const { world, task } = await start();
    const { handles, receipt, ...minted } = await task.agent.mint({ grant: 'read', count: 8 });
    const { policyDigest: policy } = await task.state();
    assert.deepEqual(minted, { epoch: 1, policyDigest: policy, policyVersion: 1 });
    const { event } = verifyReceipt(receipt, world.keys, 'handles.minted');
    assert.deepEqual([event.tenant, event.task, event.phase, event.epoch], ['acme', task.name.task, 'research', 1]);
    const rows = await world.database.query<any>('SELECT * FROM handles');
    assert.equal(rows.length, 8);
    for (const { handle, digest, expiresAt } of handles) {
      assert.equal(Buffer.from(handle, 'base64url').length, 32);
      assert.equal(digest, keyedDigest(world.keys.active('pepper').material, handle));
      assert.equal(expiresAt, world.time.now + 10 * MINUTE);
      assert.ok(!JSON.stringify([rows, event]).includes(handle));
      const row = rows.find((each) => each.digest === digest);
      assert.deepEqual(
        [row.session, row.epoch, row.phase, row.policy, row.audience, row.secret, row.secret_version, row.expires_at],
        [task.session, 1, 'research', policy, 'bank', 'key', 'latest', expiresAt],
      );
    }
  });

  it('[H11] is drawn again after a collision, a bounded number of times', async () => {
    const { world, task, handle } = await ready();
    const [{ state }] = await world.database.query<any>('SELECT state FROM tasks WHERE session = ?', task.session);
    const [stored, policy] = [JSON.parse(state), await world.compile()];
    const mint = (draws: string[]) =>
      world.database.transaction((sql) => {
        const change: any = { task: stored, now: world.time.now, keys: world.keys, sql };
        return mintHandle(change, stored.grants[0], policy, policy.phases.research, () => draws.shift()!);
      });
    assert.equal((await mint([handle, handle, 'fresh'])).handle, 'fresh');
    await refused(mint([handle, handle, handle, 'too late']), 'INTERNAL');
  });

  it('[H5, H14, H15, H16, H19, H20, H24] is reserved with evidence before the call, and consumed after it', async () => {
    const { world, task, digest, row, invoke } = await ready();
    const arrival = world.bank.hold();
    const running = invoke({ operation: 'get_invoice' });
    const response = await arrival;
    const reserved = (await task.events()).at(-1);
    assert.deepEqual([reserved.type, reserved.handles[0].digest], ['call.reserved', digest]);
    assert.match(reserved.operationDigest, /^sha256:[0-9a-f]{64}$/);
    const during = await row();
    assert.deepEqual(
      [during.state, during.reservation, during.operation_digest],
      ['RESERVED', reserved.reservation, reserved.operationDigest],
    );
    await refused(invoke(), 'HANDLE_REPLAYED');

    response.end('{}');
    const receipt = verifyReceipt((await running).receipt, world.keys, 'call.finished');
    assert.equal(verifyExecution(receipt.event.execution!, world.keys).resultDigest, receipt.event.resultDigest);
    const after = await row();
    assert.deepEqual(
      [after.state, after.receipt_digest, after.consumed_at],
      ['CONSUMED', receipt.digest, world.time.now],
    );
    const chain = (await task.boss.readEvidence()).events.map((jws: string) => verifyReceipt(jws, world.keys));
    chain.forEach(({ event }: any, index: number) => assert.equal(event.prev, chain[index - 1]?.digest ?? ''));
    assert.equal(receipt.event.reserved, sha256(unverifiedPayload(chain[reserved.seq - 1].jws)));
  });

  it('[H13] is refused if unknown, used, of another task or operation, or at its expiry', async () => {
    const { world, task, handle, invoke } = await ready();
    for (const unknown of ['', 'read', 'A'.repeat(43)]) await refused(invoke({ handles: [unknown] }), 'HANDLE_UNKNOWN');
    for (const tenant of ['acme', 'globex']) {
      await refused(
        (await world.open({ tenant })).agent.invoke({ operation: 'get_audit', handles: [handle] }),
        'HANDLE_MISBOUND',
      );
    }
    await task.agent.put({ grant: 'otp', value: '123456' });
    await refused(invoke({ operation: 'confirm' }), 'HANDLE_MISBOUND');
    const [early, late] = (await task.agent.mint({ grant: 'read', count: 2 })).handles.map((each: any) => [
      each.handle,
    ]);
    await invoke();
    await refused(invoke(), 'HANDLE_REPLAYED');
    world.advance(10 * MINUTE - 1);
    await invoke({ handles: early });
    world.advance(1);
    await refused(invoke({ handles: late }), 'HANDLE_EXPIRED');
    assert.equal(world.bank.seen.length, 2);
  });

  it('[H4, H13] is refused if any binding in its row differs', async () => {
    for (const change of ['epoch = 2', "phase = 'pay'", "policy = ''", "audience = ''", "secret_version = '1'"]) {
      const { world, invoke } = await ready();
      await world.database.query(`UPDATE handles SET ${change} RETURNING epoch`);
      await refused(invoke(), 'HANDLE_MISBOUND');
    }
  });

  it('[H8, H23] gives nothing of another phase, whatever the request says, and a refusal costs nothing', async () => {
    const { world, task, handle, invoke } = await ready();
    await refused(task.agent.mint({ grant: 'pay' }), 'GRANT_UNKNOWN');
    for (const operation of ['charge', 'toString']) await refused(invoke({ operation }), 'OPERATION_NOT_ALLOWED');
    for (const argumentsJson of ['{', '[]', '{"url":"x"}']) {
      await refused(invoke({ argumentsJson }), 'ARGUMENTS_INVALID');
      assert.equal(handleOf(await task.agent.export(), 'read'), handle);
    }
    for (const handles of [[], [handle, handle]]) await refused(invoke({ handles }), 'INVALID_REQUEST');
    await refused(task.agent.mint({ grant: 'read', count: 16 }), 'LIMIT_EXCEEDED');
    assert.deepEqual([await task.uses(), world.bank.seen], [{ read: 5 }, []]);
  });

  it('[H22] is revoked when its phase ends, and counted', async () => {
    const { world, task, invoke } = await ready();
    const other = await world.open();
    const kept = handleOf(await other.agent.export(), 'read');
    await task.agent.mint({ grant: 'read', count: 2 });
    assert.equal(eventOf((await task.move()).receipt).revokedHandles, 3);
    await refused(invoke(), 'HANDLE_REVOKED');
    await other.agent.invoke({ operation: 'get_audit', handles: [kept] });
  });

  it('is revoked by the orchestrator, and no edge but only a reset gives its rule back', async () => {
    const { task, invoke } = await ready();
    assert.deepEqual(await task.boss.revoke(), { grants: ['read'], handles: 1 });
    await refused(invoke(), 'HANDLE_REVOKED');
    await task.move();
    await task.move('research');
    await refused(task.agent.mint({ grant: 'read' }), 'GRANT_SPENT');
    await task.reset();
    await task.call('get_audit');
  });

  it('never overspends its grant under parallel calls', async () => {
    const { world, task, invoke } = await ready();
    const { handles } = await task.agent.mint({ grant: 'read', count: 12 });
    const outcomes = await Promise.allSettled(handles.map(({ handle }: any) => invoke({ handles: [handle] })));
    assert.deepEqual(
      outcomes.flatMap((each: any) => each.reason?.reason ?? []),
      Array(7).fill('GRANT_SPENT'),
    );
    assert.deepEqual([world.bank.seen.length, (await task.texts()).length], [5, 10]);
  });

  describe('in a call', () => {
    it('answers a repeat with the recorded result, and refuses the same id with other arguments', async () => {
      const { world, task, invoke } = await ready();
      const call = { operation: 'get_invoice', callId: 'c1' };
      await task.turn('', ['c1', 'get_invoice']);
      world.intercept('broker.call', lostReply('BROKER_UNAVAILABLE'));
      await refused(invoke(call), 'BROKER_UNAVAILABLE');
      const [first, second] = [await invoke(call), await invoke(call)];
      assert.deepEqual([second, JSON.parse(first.reply.body).iban], [first, IBAN]);
      await refused(invoke({ ...call, argumentsJson: '{"id":"2"}' }), 'CALL_CONFLICT');
      await refused(invoke({ callId: 'c1' }), 'CALL_CONFLICT');
      assert.deepEqual([world.bank.seen.length, (await task.texts()).length], [1, 2]);
    });

    it('[L5] shows a held result neither to the model nor to the agent', async () => {
      const { task, invoke } = await ready();
      const { outcome, reply, itemId } = await invoke();
      const exported = await task.agent.export();
      assert.deepEqual(
        [outcome, reply, idsIn(exported, 'HELD_OUT_OF_MODEL')],
        [Outcome.SUCCEEDED, undefined, [itemId]],
      );
      assert.match(exported.messages[1].text, /^\[The call finished\. Policy holds/);
    });

    it('puts a sentence in place of a result that cannot fit', async () => {
      const { world, task } = await start();
      world.bank.answer({ pad: 'x'.repeat(9000) });
      assert.match((await task.call('get_invoice')).reply.body, /does not fit/);
    });

    it('[H1, H21] uses a value that was put, and shows it to nobody', async () => {
      const { world, task } = await start();
      const value = 'one-time-8841-7730';
      await refused(task.agent.put({ grant: 'read', value }), 'GRANT_UNKNOWN');
      await refused(task.agent.put({ grant: 'otp' }), 'INVALID_REQUEST');
      await task.agent.put({ grant: 'otp', value });
      await refused(task.agent.put({ grant: 'otp', value: 'another' }), 'SLOT_FILLED');
      const result = await task.call('confirm', ['otp']);
      assert.equal(world.bank.seen[0].bearer, value);
      assert.ok(!JSON.stringify([result, await task.agent.export()]).includes(value));
    });

    it('[H1] captures a temporary credential, which the next login replaces and the phase ends', async () => {
      const { world, task } = await start();
      const login = await task.call('login');
      const whoami = await task.call('whoami', ['session']);
      assert.ok(!JSON.stringify([login, whoami, await task.agent.export()]).includes(ACCESS_TOKEN));
      world.bank.answer({ access_token: 'a-second-made-up-token' });
      await task.call('login');
      await refused(
        task.agent.invoke({ operation: 'whoami', handles: [handleOf(whoami, 'session')] }),
        'HANDLE_MISBOUND',
      );
      await task.call('whoami', ['session']);
      assert.deepEqual(
        world.bank.seen.map(({ bearer }) => bearer),
        [API_KEY, ACCESS_TOKEN, API_KEY, 'a-second-made-up-token'],
      );
      await task.move();
      assert.deepEqual(await world.database.query('SELECT * FROM sealed_values'), []);
    });

    it('[H26] spends nothing, and tries nothing else, if the gateway or the secret is out of reach', async () => {
      const { world, task, invoke } = await ready();
      world.intercept('gateway.execute', () =>
        Promise.reject(markNeverSent(new PhaselockError('GATEWAY_UNAVAILABLE', 'down'))),
      );
      await refused(invoke(), 'GATEWAY_UNAVAILABLE', /nothing was spent/);
      world.secrets.clear();
      await refused(invoke(), 'SECRET_MISSING');
      assert.deepEqual([await task.uses(), world.bank.seen], [{ read: 5 }, []]);
      world.secrets.set('key', API_KEY);
      await invoke();
    });

    it("[H19] takes no reply that differs from the gateway's receipt", async () => {
      const { world, invoke } = await ready();
      world.intercept('gateway.execute', askForPolicy, async (proceed) => {
        const { execution } = await proceed();
        return { execution: { ...execution, reply: { ...execution.reply, body: 'altered' } } };
      });
      await refused(invoke(), 'OUTCOME_UNKNOWN', /does not match its receipt/);
    });

    for (const [outcome, usesLeft] of [
      [Outcome.SUCCEEDED, 4],
      [Outcome.NOT_EXECUTED, 5],
    ] as const) {
      it(`[H25] blocks an operation after an unknown outcome, until it is settled as ${outcome}`, async () => {
        const { world, task, invoke } = await ready();
        void world.bank.hold().then((response) => response.destroy());
        for (let count = 0; count < 2; count++) await refused(invoke({ callId: 'c1' }), 'OUTCOME_UNKNOWN');
        await task.reset();
        await refused(task.call('get_audit'), 'OPERATION_BLOCKED');
        assert.equal(world.bank.seen.length, 1);
        await task.boss.reconcile({ reservation: (await task.state()).openCalls[0].reservation, outcome });
        assert.equal((await task.events('call.settled')).length, 1);
        await task.call('get_audit');

        const again = await ready();
        void again.world.bank.hold().then((response) => response.destroy());
        await refused(again.invoke(), 'OUTCOME_UNKNOWN');
        await again.task.boss.reconcile({ reservation: (await again.task.state()).openCalls[0].reservation, outcome });
        assert.deepEqual(await again.task.uses(), { read: usesLeft });
      });
    }

    for (const [fault, outcome, calls] of [
      [lostReply, 'SUCCEEDED', 1],
      [outage, 'NOT_EXECUTED', 0],
    ] as const) {
      it(`[H25] learns from the gateway that a call cut off on the way was ${outcome}`, async () => {
        const { world, task, invoke } = await ready();
        world.intercept('gateway.execute', askForPolicy, fault('GATEWAY_UNAVAILABLE'));
        await refused(invoke(), 'OUTCOME_UNKNOWN');
        world.advance(MINUTE);
        await eventually(async () => assert.equal((await task.events('call.settled'))[0].outcome, outcome));
        assert.deepEqual([world.bank.seen.length, await task.uses()], [calls, { read: 5 - calls }]);
      });
    }

    it('is answered, without its result, if a transition overtakes the write of that result', async () => {
      const { world, task, invoke } = await ready();
      const [prepared, answered] = [signal(), signal()];
      let moving: Promise<unknown>;
      world.intercept('store.swap', (proceed) => (prepared.resolve(), answered.promise.then(proceed)));
      world.intercept('store.append', async (proceed) => {
        moving = task.token().then((token) => world.through(task).agent.apply({ token }));
        await eventually(async () => assert.equal((await task.state()).pending.stage, 'DRAINING'));
        world.advance(10_000);
        return prepared.promise.then(proceed);
      });
      const { outcome, itemId } = await invoke().finally(answered.resolve);
      assert.deepEqual([outcome, itemId], [Outcome.SUCCEEDED, 0]);
      failed(await moving!, 'REVISION_CONFLICT');
    });

    for (const inTime of [true, false]) {
      it(`holds up a transition, and its result is ${inTime ? 'appended if in time' : 'only recorded if late'}`, async () => {
        const { world, task, invoke } = await ready();
        const arrival = world.bank.hold();
        const running = invoke({ operation: 'get_invoice' });
        const [response, moving] = [await arrival, task.move()];
        await eventually(async () => assert.equal((await task.state()).pending.stage, 'DRAINING'));
        if (!inTime) await (world.advance(10_000), moving);
        response.end(JSON.stringify({ iban: IBAN }));
        const [{ outcome, itemId, reply }] = await Promise.all([running, moving]);
        assert.deepEqual(
          [outcome, itemId > 0, !!reply, 'payee.3' in (await task.uses())],
          [Outcome.SUCCEEDED, inTime, inTime, inTime],
        );
      });
    }
  });
});
