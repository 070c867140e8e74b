// AID-I-004.007-G001: tokens, leases and the commit.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { sha256 } from '../../src/core/digest.js';
import { constraintDigest } from '../../src/evidence/statements.js';
import { eventually } from '../support/server-process.js';
import { eventOf, failed, passed, refused, signal, type Task } from './driver.js';
import { HOUR, IBAN, MINUTE } from './policy.js';
import { keyOf, readStored } from './stored.js';
import { idOf, lostReply, outage, useWorlds, type Interceptor, type World } from './world.js';

const LEASE = 3 * MINUTE;
const sealedValues = ({ database }: World) => database.query('SELECT grant_name FROM sealed_values');
const stagesOf = (events: any[]): string[] =>
  events.flatMap(({ checks = [] }) => checks.map(({ stage }: any) => stage));

describe('a transition', () => {
  const start = useWorlds();

  /** A task that has read an IBAN, with a token for the edge that demotes it. */
  async function ready() {
    const { world, task } = await start();
    await task.say('Pay invoice 7.');
    await task.call('get_invoice');
    const token = await task.token();
    const late: Interceptor = (proceed) => (world.advance(LEASE), proceed());
    const altering =
      (edit: (event: any) => unknown): Interceptor =>
      async (proceed) => {
        const response = await proceed();
        return { ...response, step: { receipt: world.altered(response.step.receipt, edit) } };
      };
    return { world, task, token, late, altering, apply: (request = {}) => task.agent.apply({ token, ...request }) };
  }

  async function assertNothingCommitted(world: World, task: Task) {
    const { phase, epoch } = await task.state();
    assert.deepEqual([phase, epoch, JSON.parse((await readStored(world, task)).header).epoch], ['research', 1, 1]);
    assert.deepEqual(await sealedValues(world), []);
    await refused(task.agent.export(), 'TRANSITION_PENDING');
  }

  it('[T3, T7, T8, T18, T21, T24, T30] test_success_binds_monotonic_cas_and_revalidates_after_readback', async () => {
    const { world, task, token, apply } = await ready();
    const result = passed(await apply());
    assert.deepEqual([result.phase, result.epoch, result.committedRevision], ['pay', 2, 3]);

    const steps = (await task.events()).filter((event) => event.lease);
    const expected =
      'after_authorization before_demote:4 after_demote:4 before_cas after_commit after_readback_before_return';
    assert.deepEqual(stagesOf(steps), expected.split(' '));
    const terms = { sequence: 1, tokenDigest: sha256(token), leaseExpiresAt: world.time.now + LEASE };
    const lease = { id: steps[0].lease.id, sequence: 1, tokenDigest: sha256(token), expiresAt: terms.leaseExpiresAt };
    for (const step of steps) assert.deepEqual(step.lease, lease);

    const [[, swap], ...others] = world.callsTo('store.swap');
    assert.deepEqual([swap.sequence, swap.tokenDigest, swap.leaseExpiresAt, others], [...Object.values(terms), []]);
    const { transition, itemsDigest: outputDigest } = JSON.parse((await readStored(world, task)).header);
    assert.deepEqual(transition, terms);
    const constraint = { session: task.session, expectedRevision: 2, priorSequence: 0, outputDigest, ...terms };
    assert.equal(eventOf(result.receipt).commit.constraintDigest, constraintDigest(constraint));

    assert.equal(eventOf((await task.move('report')).receipt).lease.sequence, 2);
  });

  it('[T9, T10] test_expiry_before_secret_demotion_cannot_commit_or_pass', async () => {
    const { world, task, late, apply } = await ready();
    world.intercept('broker.prepare', late);
    const event = eventOf(failed(await apply(), 'LEASE_EXPIRED').receipt);
    assert.deepEqual([stagesOf([event]), event.revokedGrants], [['before_demote:4'], []]);
    assert.deepEqual(world.callsTo('store.swap'), []);
    await assertNothingCommitted(world, task);
  });

  it('[T7, T9, T31] test_expiry_after_demotion_revokes_handle_and_never_calls_cas', async () => {
    const { world, task } = await start();
    await world.broker.stop();
    await task.say('Use CARD-1111111111111111 or CARD-2222222222222222.');
    const revokedAt: Record<string, string[]> = {};
    // The clock moves at each reading, so each round's lease ends one check later than the last one's.
    for (let readings = 2; readings <= 6; readings++) {
      world.intercept('broker.prepare', (proceed) => {
        Object.assign(world.time, { now: world.time.now + LEASE - readings, tick: 1 });
        return proceed().finally(() => (world.time.tick = 0));
      });
      const event = eventOf(failed(await task.agent.apply({ token: await task.token() }), 'LEASE_EXPIRED').receipt);
      revokedAt[event.checks.at(-1).stage] = event.revokedGrants;
      await assertNothingCommitted(world, task);
    }
    assert.deepEqual(revokedAt, {
      'before_demote:2': [],
      'after_demote:2': ['card.2'],
      'before_demote:3': ['card.2'],
      'after_demote:3': ['card.3', 'card.2'],
      before_cas: ['card.3', 'card.2'],
    });
    assert.deepEqual(world.callsTo('store.swap'), []);
  });

  it('commits nothing under another key than the one that it began with, and destroys that one', async () => {
    const { world, task, apply } = await ready();
    world.intercept('broker.begin', async (proceed) => ({ ...(await proceed()), nextContextKey: Buffer.alloc(32) }));
    failed(await apply(), 'BINDING_MISMATCH');
    assert.deepEqual(world.callsTo('store.swap'), []);
    await assertNothingCommitted(world, task);
    const [{ state }] = await world.database.query<any>('SELECT state FROM tasks');
    assert.equal(state.match(/"keyId"/g).length, 1);
  });

  it('[T10, T15] test_stale_sequence_cannot_commit_or_pass', async () => {
    const { world, task, altering, apply } = await ready();
    passed(await apply());
    world.intercept(
      'broker.begin',
      altering((event) => (event.lease.sequence = 1)),
    );
    failed(await task.agent.apply({ token: await task.token('report') }), 'SEQUENCE_STALE');
    assert.equal(world.callsTo('store.swap').length, 1);
    assert.equal((await task.state()).phase, 'pay');
  });

  it('[T23, T26] test_verified_cas_conflict_is_a_finding', async () => {
    const { world, task, apply } = await ready();
    const { boxes: _boxes, ...state } = await readStored(world, task);
    world.intercept('store.swap', async (proceed) => {
      const other = { ...state, revision: 3, digest: sha256('another write') };
      await world.store.append(keyOf(task), {
        expected: state.digest,
        state: other,
        boxes: [],
        emptied: [],
        lifetimeMs: HOUR,
      });
      return proceed();
    });
    const result = failed(await apply(), 'REVISION_CONFLICT');
    assert.deepEqual([result.verdict.retryable, eventOf(result.receipt).revokedGrants], [false, ['payee.4']]);
    await assertNothingCommitted(world, task);
  });

  it('[T27] test_store_outage_is_error_unknown_not_a_finding', async () => {
    const { world, task, apply } = await ready();
    world.intercept('store.swap', outage('STORE_UNAVAILABLE'));
    failed(await apply(), 'STORE_UNAVAILABLE', 'ERROR');
    await assertNothingCommitted(world, task);
    const [scope, swap] = world.callsTo('store.swap')[0];
    assert.equal(await world.store.swap(scope, swap), 'TOKEN_REPLAY', 'the late swap is barred');
    await task.move();
  });

  it('[T26] takes no unknown word of the store for a rejection', async () => {
    const { world, task, apply } = await ready();
    world.intercept('store.swap', () => 'BUSY');
    failed(await apply(), 'INTERNAL', 'ERROR');
    await assertNothingCommitted(world, task);
  });

  it('[T25] is refused by the store once the lease has ended by its clock', async () => {
    const { world, task, late, apply } = await ready();
    world.intercept('store.swap', late);
    failed(await apply(), 'LEASE_EXPIRED');
    await assertNothingCommitted(world, task);
  });

  it('[T27] passes if the store committed and only its reply was lost', async () => {
    const { world, apply } = await ready();
    world.intercept('store.swap', lostReply('STORE_UNAVAILABLE'));
    passed(await apply());
  });

  for (const step of ['check', 'begin', 'prepare', 'committed', 'finish']) {
    it(`[T9] is ERROR/UNKNOWN in an authority outage at ${step}`, async () => {
      const { world, task, apply } = await ready();
      world.intercept(`broker.${step}`, outage('BROKER_UNAVAILABLE'));
      const { committedRevision } = failed(await apply(), 'BROKER_UNAVAILABLE', 'ERROR');
      assert.equal(committedRevision, ['committed', 'finish'].includes(step) ? 3 : 0);
      await refused(task.agent.export(), 'TRANSITION_PENDING');
    });
  }

  const MISMATCHES: [string, string, (event: any) => unknown][] = [
    ['T6', 'begin', (event) => (event.tenant = 'globex')],
    ['T6', 'begin', (event) => (event.task = 'another')],
    ['T6', 'begin', (event) => (event.principal = 'another')],
    ['T6', 'begin', (event) => (event.lease.sequence = 0)],
    ['T6', 'begin', (event) => (event.lease.id = '')],
    ['T11', 'begin', (event) => (event.nextPolicy = sha256(''))],
    ['T14', 'begin', (event) => (event.from = 'report')],
    ['T8', 'prepare', (event) => (event.lease.id = 'another')],
    ['T8', 'prepare', (event) => event.lease.expiresAt++],
    ['T8', 'prepare', (event) => event.lease.sequence++],
    ['T7', 'prepare', (event) => event.checks.shift()],
    ['T19', 'prepare', (event) => (event.grants[0].sourceDigest = sha256(''))],
    ['T21', 'prepare', (event) => (event.constraintDigest = sha256(''))],
  ];
  for (const [id, step, edit] of MISMATCHES) {
    it(`[${id}] stops before the store at a broker mismatch in ${step}: ${String(edit).replace(/^.*?=>\s*/, '')}`, async () => {
      const { world, task, altering, apply } = await ready();
      world.intercept(`broker.${step}`, altering(edit));
      failed(await apply(), 'BINDING_MISMATCH');
      assert.deepEqual(world.callsTo('store.swap'), []);
      await assertNothingCommitted(world, task);
    });
  }

  it('[T6, T10, T19, T22] takes no lease that is unsigned, or for another token or session', async () => {
    const { world, task, altering } = await ready();
    const unsigned: Interceptor = async (proceed) => {
      const response = await proceed();
      return { ...response, step: { receipt: response.step.receipt.replace(/[^.]+$/, 'A'.repeat(86)) } };
    };
    const cases = [
      [unsigned, 'RECEIPT_INVALID', 'ERROR'],
      [altering((event) => (event.session = 'another')), 'RECEIPT_INVALID', 'ERROR'],
      [altering((event) => (event.lease.tokenDigest = sha256(''))), 'BINDING_MISMATCH', 'FAIL'],
      [altering((event) => (event.checks[2].time = event.lease.expiresAt)), 'LEASE_EXPIRED', 'FAIL'],
    ] as const;
    for (const [interceptor, reason, control] of cases) {
      world.intercept('broker.prepare', interceptor);
      failed(await task.agent.apply({ token: await task.token() }), reason, control);
    }
    assert.deepEqual(world.callsTo('store.swap'), []);
  });

  describe('token', () => {
    it('[T2, T10] works once, and a repeat of the same request gets the same verdict', async () => {
      const { task, apply } = await ready();
      const first = passed(await apply({ requestId: 'r1' }));
      assert.deepEqual(passed(await apply({ requestId: 'r1' })), first);
      failed(await apply({ requestId: 'r2' }), 'TOKEN_REPLAY');
      assert.equal((await task.events('transition.passed')).length, 1);
      assert.equal((await task.events('request.refused'))[0].cause, 'TOKEN_REPLAY');
    });

    it("[T2] is refused, with no word of a damaged context, by a sidecar that reads during another's commit", async () => {
      const { world, task, token, apply } = await ready();
      const [swapped, judged] = [signal(), signal()];
      let winner: Promise<any>;
      world.intercept('broker.committed', (proceed) => (swapped.resolve(), judged.promise.then(proceed)));
      world.intercept('store.read', (proceed) => ((winner = apply()), swapped.promise.then(proceed)));
      const loser = await world.through(task).agent.apply({ token });
      judged.resolve();
      passed(await winner!);
      failed(loser, 'TRANSITION_PENDING');
    });

    it("[T2, T4] expires by the authority's clock, and the task stays frozen", async () => {
      const { world, task, apply } = await ready();
      world.advance(5 * MINUTE);
      failed(await apply(), 'TOKEN_EXPIRED');
      await assertNothingCommitted(world, task);
      await task.move();
    });

    it('[T5] must be given, and be the newest of this task and kind', async () => {
      const { world, task, token, apply } = await ready();
      failed(await apply({ token: '' }), 'INVALID_REQUEST');
      failed(await task.agent.reset({ token }), 'TOKEN_INVALID');
      failed(await (await world.open()).agent.apply({ token }), 'TOKEN_INVALID');
      const newer = await task.token();
      failed(await apply(), 'TOKEN_INVALID');
      passed(await apply({ token: newer }));
    });

    it('[T5] needs a tenant, a task and a principal', async () => {
      const { world, task } = await start();
      const request = { tenant: 'acme', principal: 'tester', agent: idOf('agents/one') };
      for (const field of ['tenant', 'principal', 'agent']) {
        await refused(world.orchestrator.openTask({ ...request, [field]: '' }), 'INVALID_REQUEST', new RegExp(field));
      }
      await refused(task.boss.issueTransition({ task: '', toPhase: 'pay' }), 'INVALID_REQUEST', /task/);
    });

    it('[T12] is issued only for an edge of the policy', async () => {
      const { task } = await start();
      for (const to of ['report', 'research', 'nowhere', 'constructor', ''])
        await refused(task.token(to), 'EDGE_NOT_ALLOWED');
      failed(await task.agent.requestEdge({ toPhase: 'report' }), 'EDGE_NOT_ALLOWED');
      assert.equal((await task.state()).state, 'ACTIVE');
    });

    it('[T14] is made stale by a write that raced it, and the write is kept', async () => {
      const { world, task } = await start();
      let token = '';
      world.intercept('store.append', async (proceed) => ((token = await task.token()), proceed()));
      await task.say('Just in time.');
      failed(await task.agent.apply({ token }), 'TOKEN_STALE');
      await task.move();
      assert.deepEqual(await task.texts(), ['Just in time.']);
    });

    it('freezes append, export, mint, put and invoke until it is cancelled', async () => {
      const { world, task } = await start();
      const { handles } = await task.agent.export();
      const invoke = () => task.agent.invoke({ operation: 'get_invoice', handles: [handles[0].handle] });
      const token = await task.token();
      const { agent, say } = task;
      for (const call of [
        () => say('x'),
        agent.export,
        () => agent.mint({ grant: 'read' }),
        () => agent.put({ grant: 'otp', value: 'x' }),
        invoke,
      ]) {
        await refused(call(), 'TRANSITION_PENDING');
      }
      assert.deepEqual(world.bank.seen, []);
      await task.boss.cancelTransition();
      await refused(task.boss.cancelTransition(), 'NO_TRANSITION');
      failed(await agent.apply({ token }), 'TOKEN_INVALID');
      await invoke();
    });
  });

  it('[T10] stops when its lease is revoked, and the task thaws', async () => {
    const { world, task, apply } = await ready();
    world.intercept('broker.prepare', (proceed) => task.boss.cancelTransition().then(proceed));
    failed(await apply(), 'LEASE_REVOKED');
    assert.deepEqual(world.callsTo('store.swap'), []);
    assert.match((await task.texts()).join(), new RegExp(IBAN));
  });

  it('is not quarantined by a ticket that expires after the commit', async () => {
    const { world, task } = await start();
    world.advance(7 * HOUR);
    await task.say('Still here.');
    world.advance(5 * HOUR - 1);
    world.intercept('broker.committed', (proceed) => (world.advance(1), proceed()));
    await task.move();
    await refused(task.agent.export(), 'TICKET_EXPIRED');
  });

  describe('that fails after its commit', () => {
    type Ready = Awaited<ReturnType<typeof ready>>;
    const CASES: [string, any, any, (ready: Ready) => void][] = [
      [
        'expiry at after_commit',
        'LEASE_EXPIRED',
        'FAIL',
        ({ world, late }) => world.intercept('broker.committed', late),
      ],
      [
        'expiry after the readback',
        'LEASE_EXPIRED',
        'FAIL',
        ({ world, late }) => world.intercept('broker.finish', late),
      ],
      [
        'revocation',
        'LEASE_REVOKED',
        'FAIL',
        ({ world, task }) => world.intercept('store.swap', (proceed) => task.boss.cancelTransition().then(proceed)),
      ],
      [
        'a readback mismatch',
        'READBACK_MISMATCH',
        'ERROR',
        ({ world }) => world.intercept('store.read', async (proceed) => ({ ...(await proceed()), boxes: [] })),
      ],
      [
        'a commit that does not echo what was prepared',
        'READBACK_MISMATCH',
        'ERROR',
        ({ world }) =>
          world.intercept('broker.committed', (proceed, request) => {
            request.outbox = request.outbox.replace('"sequence":1', '"sequence":2');
            return proceed();
          }),
      ],
    ];
    for (const [name, reason, control, arrange] of CASES) {
      it(`[T28, T29, T30, T32] is quarantined by ${name}, and passes once reconciled`, async () => {
        const given = await ready();
        const { world, task, apply } = given;
        arrange(given);
        assert.equal(failed(await apply(), reason, control).committedRevision, 3);
        assert.equal((await task.state()).state, 'QUARANTINED');
        assert.equal((await sealedValues(world)).length, 1);
        for (const call of [task.agent.export, task.boss.cancelTransition, () => task.token()]) {
          await refused(call(), 'TASK_QUARANTINED');
        }
        await task.boss.reconcile();
        await task.call('create_payment', ['pay', 'payee']);
        assert.equal(JSON.parse(world.bank.seen[1].body).iban, IBAN);
        await refused(task.boss.reconcile(), 'NO_TRANSITION');
      });
    }

    it('can be replaced by a reset, which cannot then be cancelled', async () => {
      const { world, task, late, apply } = await ready();
      world.intercept('broker.committed', late);
      failed(await apply(), 'LEASE_EXPIRED');
      const { token } = await task.boss.issueReset({ reason: 'start again' });
      await refused(task.boss.cancelTransition(), 'TASK_QUARANTINED');
      passed(await task.agent.reset({ token }));
      assert.deepEqual([await task.texts(), await sealedValues(world)], [[], []]);
    });
  });

  describe("and the sidecar's ledger", () => {
    const ledger = async (task: Task) =>
      (await task.agent.listTransitions()).attempts.map(({ stages, verdict }: any) => [
        stages.join(' '),
        verdict?.reason,
      ]);

    it('lists every attempt with its stages and verdict, newest first', async () => {
      const { task, apply } = await ready();
      await apply({ summary: IBAN });
      await apply();
      assert.deepEqual(await ledger(task), [
        ['started begun prepared swapped committed', ''],
        ['started', 'SUMMARY_REFUSED'],
      ]);
    });

    it('has the verdict on disk before the caller hears it', async () => {
      const { world, apply } = await ready();
      let writing = 0;
      const slow: Interceptor = async (proceed) => {
        writing++;
        await sleep(20);
        return proceed().finally(() => writing--);
      };
      world.intercept('ledger.transaction', slow, slow, slow, slow);
      passed(await apply());
      assert.equal(writing, 0);
      assert.ok(world.callsTo('ledger.transaction').length >= 2);
    });

    it('consumes no token if the attempt cannot be entered', async () => {
      const { world, apply } = await ready();
      for (const request of [{}, { summary: IBAN }]) {
        world.intercept('ledger.transaction', outage('STORE_UNAVAILABLE'));
        failed(await apply(request), 'STORE_UNAVAILABLE', 'ERROR');
      }
      assert.equal(world.callsTo('ledger.transaction').length, 2, 'a ledger that fails is not tried again');
      assert.deepEqual(world.callsTo('broker.begin'), []);
      passed(await apply());
    });

    it('finishes at restart what the store had committed', async () => {
      const { world, task, apply } = await ready();
      world.intercept('broker.committed', outage('BROKER_UNAVAILABLE'));
      await apply();
      await eventually(async () =>
        assert.deepEqual(await ledger(task), [['started begun prepared swapped', undefined]]),
      );
      await world.newSidecar().doChores();
      assert.deepEqual(await ledger(task), [['started begun prepared swapped found_committed committed', '']]);
      assert.equal((await task.agent.export()).phase, 'pay');
    });

    it('bars at restart what the store had not committed', async () => {
      const { world, task, apply } = await ready();
      world.intercept('store.swap', outage('STORE_UNAVAILABLE'));
      world.intercept('store.settle', outage('STORE_UNAVAILABLE'));
      await apply();
      assert.equal((await sealedValues(world)).length, 1, 'nothing is destroyed before the abort is proven');
      await world.newSidecar().doChores();
      assert.deepEqual(await ledger(task), [['started begun prepared barred', 'TRANSITION_INTERRUPTED']]);
      await assertNothingCommitted(world, task);
    });

    it('leaves a token that never reached the broker good', async () => {
      const { world, apply } = await ready();
      world.intercept('broker.begin', outage('BROKER_UNAVAILABLE'));
      await apply();
      await world.newSidecar().doChores();
      passed(await apply());
    });
  });
});
