import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import type { Append, ContextStore, Swap } from '../../../src/context/store/store.js';

const HOUR = 3_600_000;

export const newScope = () => randomBytes(32).toString('hex');
export const box = (id: number) => ({ id, box: Buffer.from([0, 255, id % 256]) });
export const state = (revision: number, digest = `d${revision}`) => ({
  revision,
  digest,
  header: `{"n":${revision},"text":"é語","empty":[]}`,
  outbox: `event ${revision}`,
});

/** The append that makes `revision`, adding the item of that id. */
export const appendOf = (revision: number, more: Partial<Append> = {}): Append => ({
  state: state(revision),
  expected: revision > 1 ? `d${revision - 1}` : undefined,
  boxes: [box(revision)],
  emptied: [],
  lifetimeMs: HOUR,
  ...more,
});

/** The first swap, from revision 1 to 2. */
export const swapOf = (more: Partial<Swap> = {}): Swap => ({
  state: state(2),
  expected: { digest: 'd1', sequence: 0 },
  boxes: [box(7)],
  sequence: 1,
  tokenDigest: 't1',
  leaseExpiresAt: Date.now() + HOUR,
  lifetimeMs: HOUR,
  ...more,
});

export interface Engine {
  /** Two stores over the same data. */
  stores: [ContextStore, ContextStore];
  /** Lets this much time pass on the store's clock. */
  pass(ms: number): Promise<void>;
  /** The remaining lifetime of each record that the engine still holds for the scope. */
  lifetimes(scope: string): Promise<number[]>;
  /** Ways to give a stored context the wrong shape. */
  damages: ((scope: string) => Promise<unknown>)[];
}

/** What every context store promises. */
export function storeContract(engine: () => Engine) {
  describe('contract', () => {
    let store: ContextStore;
    let other: ContextStore;
    let scope: string;
    const ids = async (fromId?: number) => (await other.read(scope, fromId))?.boxes.map(({ id }) => id);
    beforeEach(async () => {
      [[store, other], scope] = [engine().stores, newScope()];
      assert.equal(await store.append(scope, appendOf(1)), 'COMMITTED');
    });

    it('has one id for one body of data', () => assert.equal(store.id, other.id));

    it('[R9] writes state, outbox and boxes together, in their own scope', async () => {
      assert.deepEqual(await other.peek(scope), state(1));
      assert.deepEqual(await other.read(scope), { ...state(1), boxes: [box(1)] });
      assert.deepEqual([await other.peek(newScope()), await other.read(newScope())], [undefined, undefined]);
    });

    it('orders boxes by id, reads from one, and evicts', async () => {
      const far = 2 ** 53 - 1;
      const sameBox = [10, far, 9, 0].map((id) => ({ id, box: Buffer.alloc(0) }));
      await store.append(scope, appendOf(2, { boxes: sameBox }));
      assert.deepEqual(
        [await ids(), await ids(9)],
        [
          [0, 1, 9, 10, far],
          [9, 10, far],
        ],
      );
      await store.append(scope, appendOf(3, { boxes: [], emptied: [0, 1, 5, 10, far] }));
      assert.deepEqual([await ids(), await ids(10)], [[9], []]);
      await store.append(scope, appendOf(4, { boxes: [], emptied: [9] }));
      assert.deepEqual(await other.read(scope), { ...state(4), boxes: [] });
    });

    it('takes 10,000 boxes and 1 MiB in one write', async () => {
      const boxes = [...Array.from({ length: 10_000 }, (_, id) => box(id)), { id: 10_000, box: randomBytes(2 ** 20) }];
      assert.equal(await store.swap(scope, swapOf({ boxes })), 'COMMITTED');
      assert.deepEqual((await other.read(scope))?.boxes, boxes);
      await store.append(scope, appendOf(3, { emptied: boxes.map(({ id }) => id), boxes: [box(10_001)] }));
      assert.deepEqual(await ids(), [10_001]);
    });

    it('[R9] refuses an append on a stale, a missing or an unexpected context', async () => {
      assert.equal(await store.append(scope, appendOf(3)), 'REVISION_CONFLICT');
      assert.equal(await store.append(scope, appendOf(2, { expected: undefined })), 'REVISION_CONFLICT');
      assert.equal(await store.append(newScope(), appendOf(2)), 'REVISION_CONFLICT');
      assert.deepEqual(await other.read(scope), { ...state(1), boxes: [box(1)] });
    });

    it('answers a repeated write with COMMITTED and changes nothing', async () => {
      assert.equal(await other.append(scope, appendOf(1, { boxes: [box(5)] })), 'COMMITTED');
      assert.deepEqual(await ids(), [1]);
      assert.equal(await store.swap(scope, swapOf()), 'COMMITTED');
      assert.equal(await other.swap(scope, swapOf({ boxes: [], leaseExpiresAt: 0 })), 'COMMITTED');
      assert.deepEqual(await other.read(scope), { ...state(2), boxes: [box(7)] });
    });

    it('[R9, T23] lets one of many concurrent writers win', async () => {
      const answers = await Promise.all(
        Array.from({ length: 32 }, (_, n) => {
          const write = { state: state(2, `writer ${n}`), boxes: [box(100 + n)] };
          return n % 2
            ? store.append(scope, appendOf(2, write))
            : other.swap(scope, swapOf({ ...write, tokenDigest: `t${n}` }));
        }),
      );
      const winner = answers.indexOf('COMMITTED');
      assert.equal(answers.filter((answer) => answer === 'COMMITTED').length, 1);
      assert.deepEqual([(await store.peek(scope))?.digest, await ids(100)], [`writer ${winner}`, [100 + winner]]);
    });

    it("[T23, T24, T25, T26] checks a swap's token, sequence, digest and lease, in that order", async () => {
      await store.swap(scope, swapOf());
      await store.append(scope, appendOf(3));
      let swap = swapOf({
        state: state(4),
        expected: { digest: 'd2', sequence: 1 },
        leaseExpiresAt: Date.now() - HOUR,
      });
      for (const [change, answer] of [
        [{}, 'TOKEN_REPLAY'],
        [{ tokenDigest: 't2' }, 'SEQUENCE_STALE'],
        [{ sequence: 5, expected: { digest: 'd2', sequence: 0 } }, 'SEQUENCE_STALE'],
        [{ expected: { digest: 'd2', sequence: 1 } }, 'REVISION_CONFLICT'],
        [{ expected: { digest: undefined, sequence: 1 } }, 'REVISION_CONFLICT'],
        [{ expected: { digest: 'd3', sequence: 1 } }, 'LEASE_EXPIRED'],
        [{ leaseExpiresAt: Date.now() + HOUR }, 'COMMITTED'],
      ] as const) {
        assert.deepEqual(await other.read(scope), { ...state(3), boxes: [box(3), box(7)] });
        assert.equal(await store.swap(scope, (swap = { ...swap, ...change })), answer);
      }
      assert.deepEqual(await other.read(scope), { ...state(4), boxes: [box(7)] });
    });

    it('swaps an absent context when that is expected, and resets any', async () => {
      assert.equal(await store.swap(newScope(), swapOf()), 'REVISION_CONFLICT');
      assert.equal(await store.swap(newScope(), swapOf({ expected: { digest: undefined, sequence: 0 } })), 'COMMITTED');
      assert.equal(await store.swap(newScope(), swapOf({ expected: 'anything' })), 'COMMITTED');
      assert.equal(await store.swap(scope, swapOf({ expected: 'anything', sequence: 3 })), 'COMMITTED');
      const older = swapOf({ state: state(3), expected: 'anything', sequence: 2, tokenDigest: 't0' });
      assert.equal(await store.swap(scope, older), 'SEQUENCE_STALE');
    });

    it('settles a swap that happened as committed, also after later appends', async () => {
      await store.swap(scope, swapOf());
      await store.append(scope, appendOf(3));
      assert.equal(await other.settle(scope, { sequence: 1, digest: 't1' }, HOUR), 'COMMITTED');
    });

    it('bars a swap that has not happened, and every earlier sequence, for as long as the context lives', async () => {
      assert.equal(await other.settle(scope, { sequence: 3, digest: 't3' }, 1), 'BARRED');
      assert.equal(await other.settle(scope, { sequence: 1, digest: 't1' }, 1), 'BARRED');
      await store.append(scope, appendOf(2, { lifetimeMs: 3 * HOUR }));
      assert.ok((await engine().lifetimes(scope)).every((ms) => ms > 2 * HOUR));
      await engine().pass(5);
      const next = { state: state(3), expected: { digest: 'd2', sequence: 0 } };
      assert.equal(await store.swap(scope, swapOf(next)), 'TOKEN_REPLAY');
      assert.equal(await store.swap(scope, swapOf({ ...next, sequence: 2, tokenDigest: 't2' })), 'SEQUENCE_STALE');
      assert.equal(await store.swap(scope, swapOf({ ...next, sequence: 4, tokenDigest: 't4' })), 'COMMITTED');
    });

    it('keeps a bar past the end of its context, which stays absent', async () => {
      await other.settle(scope, { sequence: 1, digest: 't1' }, HOUR);
      await store.append(scope, appendOf(2, { lifetimeMs: 1 }));
      await engine().pass(5);
      assert.equal(await other.settle(scope, { sequence: 1, digest: 't1' }, 1), 'BARRED');
      await engine().pass(5);
      assert.equal(await store.swap(scope, swapOf({ expected: 'anything' })), 'TOKEN_REPLAY');
      assert.equal(await store.read(scope), undefined);
    });

    it('agrees with a swap that it races', async () => {
      for (let round = 0; round < 20; round++) {
        const raced = newScope();
        const settle = () => other.settle(raced, { sequence: 1, digest: 't1' }, HOUR);
        const early = round % 2 ? settle() : undefined;
        const answers = await Promise.all([store.swap(raced, swapOf({ expected: 'anything' })), early ?? settle()]);
        assert.match(answers.join(), /^(COMMITTED,COMMITTED|TOKEN_REPLAY,BARRED)$/);
      }
    });

    it('[R1, R11] treats an expired context as absent, and brings nothing of it back', async () => {
      await store.swap(scope, swapOf({ lifetimeMs: 1 }));
      await engine().pass(5);
      assert.deepEqual([await store.peek(scope), await store.read(scope)], [undefined, undefined]);
      assert.equal(await store.append(scope, appendOf(3)), 'REVISION_CONFLICT');
      assert.equal(await store.append(scope, appendOf(1)), 'COMMITTED');
      assert.deepEqual(await ids(), [1]);
      assert.equal(await store.swap(scope, swapOf()), 'COMMITTED');
    });

    it('[R1] gives every record a lifetime, and holds none after it', async () => {
      const absent = newScope();
      await store.settle(absent, { sequence: 1, digest: 't1' }, 1);
      const lifetimes = await engine().lifetimes(scope);
      assert.ok(lifetimes.length >= 2 && lifetimes.every((ms) => ms > 0 && ms <= HOUR));
      await store.append(scope, appendOf(2, { lifetimeMs: 1 }));
      await engine().pass(5);
      assert.deepEqual([await engine().lifetimes(scope), await engine().lifetimes(absent)], [[], []]);
    });

    it('[R12, R17] removes everything, and can do so again', async () => {
      await store.settle(scope, { sequence: 1, digest: 't1' }, HOUR);
      assert.deepEqual([await store.remove(scope), await other.remove(scope)], [0, 0]);
      assert.deepEqual([await store.read(scope), await engine().lifetimes(scope)], [undefined, []]);
    });

    it('[R5, R11] reports damage as corruption, which a reset repairs and a removal clears', async () => {
      for (const damage of engine().damages) {
        const [reset, removed] = [newScope(), newScope()];
        for (const damaged of [reset, removed]) {
          await store.append(damaged, appendOf(1));
          await damage(damaged);
          await assert.rejects(store.read(damaged), { reason: 'CONTEXT_CORRUPT' });
          assert.equal(await store.settle(damaged, { sequence: 0, digest: 't0' }, HOUR), 'BARRED');
        }
        assert.equal(await store.swap(reset, swapOf({ expected: 'anything' })), 'COMMITTED');
        assert.deepEqual(await store.read(reset), { ...state(2), boxes: [box(7)] });
        assert.equal(await store.remove(removed), 0);
      }
    });
  });
}
