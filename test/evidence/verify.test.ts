import assert from 'node:assert/strict';
import fc from 'fast-check';
import { generateKey, publicKeys } from '../../src/core/key-generation.js';
import { signCheckpoint } from '../../src/evidence/checkpoint.js';
import { KeyRing, verifyEvidence, verifyEvidenceFiles } from '../../src/evidence/index.js';
import { formatLine } from '../../src/evidence/lines.js';
import { fromRanges, toRanges } from '../../src/evidence/statements.js';
import { union, without } from '../../src/evidence/verify/ranges.js';
import { GUIDANCE } from '../../src/evidence/verify/report.js';
import { forger } from './forge.js';
import { codesOf, payloadOf, startStory, type Story } from './story.js';

const SEEDED = { seed: 7, numRuns: 100 };
const HOUR = 3_600_000;

describe('the evidence verifier', function () {
  this.timeout(120_000);
  let story: Story;
  let forge: Awaited<ReturnType<typeof forger>>;
  /** The export after the first task, after all three, and that of the first alone. */
  let early: string[], lines: string[], single: string[];
  const verify = (given: string[], options?: object) => verifyEvidence(given, story.keys, options);
  const indexOf = (task: string, seq: number) =>
    lines.findIndex((line) => payloadOf(line).task === task && payloadOf(line).seq === seq);
  const named = ({ findings }) => findings.map(({ code, task, seq }) => [code, task, seq]);

  before(async () => {
    story = await startStory();
    await story.wholeTask('one');
    early = await story.exported();
    const open = await story.research('open');
    await story.exported();
    await story.wholeTask('two');
    await story.orchestrator.issueTransition({ ...open.name, toPhase: 'pay' });
    [lines, single, forge] = [await story.exported(), await story.exported('one'), await forger(story)];
    await story.stop();
  });

  it('[H24, R17, X4] passes what the daemons recorded, work in flight included', async () => {
    const report = await verify(lines);
    assert.deepEqual(report.findings, []);
    assert.deepEqual([report.status, report.tasks, report.inFlight], ['PASS', 3, 1]);
    assert.deepEqual(
      report.guidance.map(({ checked }) => checked),
      [4, 5, 7, 11, 2],
    );
    assert.equal((await verify(single)).status, 'PASS');
  });

  it('takes a byte order mark, CRLF and blank lines', async () => {
    assert.deepEqual(
      await verify([`\uFEFF${lines[0]}\r`, '', ...lines.slice(1).map((line) => `${line}\r`)]),
      await verify(lines),
    );
  });

  it('takes overlapping files in any order, and counts each event once', async () => {
    const report = await verifyEvidenceFiles(
      [lines, early, lines].map((given) => ({ lines: given })),
      story.keys,
    );
    assert.deepEqual(report, await verify(lines));
  });

  describe('on evidence that was tampered with', () => {
    it('names an edited event, and an edited signature', async () => {
      const at = indexOf('two', 7);
      for (const offset of [400, lines[at].length - 20]) {
        const edited =
          lines[at].slice(0, offset) + (lines[at][offset] === 'A' ? 'B' : 'A') + lines[at].slice(offset + 1);
        assert.deepEqual(named(await verify(lines.with(at, edited))), [['EDITED', 'two', 7]]);
      }
    });

    it('names a dropped event, a reordered one and a missing task', async () => {
      const at = indexOf('one', 5);
      assert.deepEqual(named(await verify(lines.toSpliced(at, 1))), [['DROPPED', 'one', 5]]);
      assert.deepEqual(named(await verify(lines.toSpliced(at, 2, lines[at + 1], lines[at]))), [
        ['REORDERED', 'one', 5],
      ]);
      const report = await verify(lines.filter((line) => payloadOf(line).task !== 'two'));
      assert.deepEqual([report.status, named(report)[0]], ['FAIL', ['MISSING_TASK', 'two', 1]]);
      assert.deepEqual(named(await verify(single.toSpliced(-2, 1))), [['DROPPED', 'one', single.length - 1]]);
    });

    it('names checkpoints that were dropped with their events, where no retention took them', async () => {
      const report = await verify(lines.slice(early.length - 1));
      assert.deepEqual([report.status, codesOf(report)], ['FAIL', ['DROPPED']]);
    });

    it('has insufficient data wherever the evidence is cut short', async () => {
      for (const whole of [lines, single]) {
        for (let length = 0; length < whole.length; length++) {
          const report = await verify([...whole.slice(0, length), ...(length % 2 ? [whole[length].slice(0, 99)] : [])]);
          assert.deepEqual([report.status, codesOf(report)], ['INSUFFICIENT_DATA', ['TRUNCATED']], `${length} lines`);
        }
      }
    });

    it('fails if any one line is dropped, repeated or swapped with the next', async () => {
      for (let at = 0; at < lines.length - 2; at++) {
        const [line, next] = [lines[at], lines[at + 1]];
        for (const put of [[next], [line, line, next], [next, line]]) {
          assert.equal((await verify(lines.toSpliced(at, 2, ...put))).status, 'FAIL', `line ${at}, ${put.length}`);
        }
      }
    });

    it('names a second history under the same numbers', async () => {
      const other = forge.sealed(single.slice(0, 4).map(payloadOf));
      const report = await verifyEvidenceFiles([{ lines }, { lines: other }], story.keys);
      assert.equal(report.status, 'FAIL');
      const second = { ...payloadOf(lines[early.length - 1]), prev: payloadOf(other.at(-1)).digest };
      const relinked = formatLine('checkpoint', signCheckpoint(second, forge.keys).jws);
      assert.deepEqual(codesOf(await verify(lines.with(early.length - 1, relinked))), ['FORKED']);
      const { lines: chain } = forge.chain(single.slice(0, -1).map((line) => ({ ...payloadOf(line), actor: 'x' })));
      assert.deepEqual(named(await verify([...chain, single.at(-1)])), [['FORKED', 'one', chain.length]]);
      assert.ok(named(await verify(single.with(3, chain[3]))).some(([code, , seq]) => code === 'FORKED' && seq === 4));
    });

    it('trusts only the given keys, and a seal only as recent as asked', async () => {
      const strangers = new KeyRing(publicKeys([generateKey('broker-signing')]));
      assert.ok(codesOf(await verifyEvidence(lines, strangers)).includes('EDITED'));
      const old = forge.sealed(single.slice(0, -1).map(payloadOf), Date.now() - 2 * HOUR);
      assert.deepEqual(codesOf(await verify(old, { maxAgeMs: HOUR })), ['STALE']);
      assert.equal((await verify(old, { maxAgeMs: 3 * HOUR })).status, 'PASS');
    });

    it('never passes, and never throws, when bytes are changed or added', async () => {
      const change = fc.tuple(fc.nat(), fc.nat(), fc.nat(3), fc.string({ unit: 'binary', minLength: 1 }));
      const property = fc.asyncProperty(change, async ([which, where, length, text]) => {
        const at = which % early.length;
        const offset = where % early[at].length;
        const edited = early[at].slice(0, offset) + text + early[at].slice(offset + length);
        fc.pre(edited.replace(/\s/g, '') !== early[at]);
        assert.notEqual((await verify(early.with(at, edited))).status, 'PASS');
      });
      await fc.assert(property, SEEDED);
      const anything = fc.oneof(
        fc.json(),
        fc.string(),
        fc.jsonValue().map((event) => JSON.stringify({ event })),
      );
      await fc.assert(
        fc.asyncProperty(fc.array(anything), async (given) => assert.notEqual((await verify(given)).status, 'PASS')),
        SEEDED,
      );
    });
  });

  describe('on a history that is validly signed', () => {
    const history = () => single.slice(0, -1).map(payloadOf);
    type Events = any[] & { the(type: string, nth?: number): any; placeOf(type: string, nth?: number): number };
    async function wrongly(edit: (events: Events) => unknown, time?: number) {
      const events = history() as Events;
      events.the = (type, nth = 0) => events.filter((event) => event.type === type).at(nth);
      events.placeOf = (type, nth) => events.indexOf(events.the(type, nth));
      edit(events);
      return verify(forge.sealed(events, time));
    }
    const drop = (type: string, nth?: number) => (e: Events) => e.splice(e.placeOf(type, nth), 1);
    const repeat = (type: string, nth?: number) => (e: Events) => e.splice(e.placeOf(type, nth), 0, e.the(type, nth));
    const copyAfter = (type: string, after: string) => (e: Events) => e.splice(e.placeOf(after) + 1, 0, e.the(type));
    const set = (type: string, path: string, value: unknown, nth?: number) => (e: Events) => {
      const keys = path.split('.');
      keys.slice(0, -1).reduce((part, key) => part[key], e.the(type, nth))[keys.at(-1)] = value;
    };
    const insert = (after: string, body: (e: Events) => object) => (e: Events) =>
      e.splice(e.placeOf(after) + 1, 0, { ...e.the(after), ...body(e) });
    const callAgain = (e: Events) => ({ ...e.the('call.reserved'), reservation: 'again' });
    const aborted = { type: 'transition.failed', committed: false, revokedGrants: [] };

    const VIOLATIONS: Record<keyof typeof GUIDANCE, [RegExp, (events: Events) => unknown][]> = {
      transitions: [
        [/passed is out of order/, drop('transition.committed')],
        [/begun is out of order/, drop('transition.issued')],
        [/issued is out of order/, set('transition.requested', 'needsApproval', true)],
        [/another edge/, set('transition.begun', 'to', 'report')],
        [/does not leave the phase/, set('transition.requested', 'from', 'pay')],
        [/replaces a transition/, copyAfter('transition.requested', 'transition.begun')],
        [/not the step's stages/, (e) => e.the('transition.prepared').checks.splice(1, 1)],
        [/another lease/, set('transition.committed', 'lease.id', 'other')],
        [/had expired/, set('transition.passed', 'checks.0.time', 8e12)],
        [/was revoked/, insert('transition.begun', () => ({ type: 'transition.cancelled' }))],
        [
          /consumed twice/,
          (e) => (e.the('transition.begun', 1).lease.tokenDigest = e.the('transition.begun').lease.tokenDigest),
        ],
        [/not for the token/, set('transition.issued', 'tokenDigest', 'other')],
        [/expired token/, set('transition.issued', 'expiresAt', 1)],
        [/does not rise/, set('transition.issued', 'sequence', 1, 1)],
        [/not the one that was prepared/, set('transition.prepared', 'outputDigest', 'other')],
        [/written to after the token/, set('transition.issued', 'revision', 1)],
        [/did not arrive/, set('transition.begun', 'nextPolicy', 'other')],
        [/each item one fate/, (e) => e.the('transition.passed').commit.fates.pop()],
        [/brings back/, set('transition.passed', 'commit.added.0.id', 2)],
        [/not above/, set('transition.passed', 'commit.revision', 1)],
        [/treated as aborted/, insert('transition.committed', () => aborted)],
        [/keeps a pending grant/, insert('transition.prepared', () => aborted)],
        [/phase or epoch/, set('context.exported', 'phase', 'pay')],
      ],
      handles: [
        [/spent twice/, insert('call.finished', callAgain)],
        [/made twice/, repeat('call.reserved')],
        [/did not issue/, set('context.exported', 'handles', [])],
        [/did not issue/, (e) => (e.the('call.reserved', 1).handles = e.the('call.finished').handles)],
        [/issued again/, (e) => (e.the('call.finished').handles = e.the('context.exported').handles)],
        [/goes beyond/, set('context.exported', 'handles.0.expiresAt', 8e12)],
        [/expired handle/, set('context.exported', 'handles.0.expiresAt', 1)],
        [/grant .* is overspent/, set('task.opened', 'grants.0.uses', 0)],
        [/allowance .* is overspent/, set('task.opened', 'grants.0.usesPerTask', 0)],
        [/does not cover/, set('call.reserved', 'operation', 'create_payment')],
        [/revoked/, insert('context.exported', () => ({ type: 'grants.revoked', grants: ['read-invoices'] }))],
        [/call was made while the task was frozen/, insert('transition.issued', callAgain)],
        [/ended twice/, repeat('call.finished')],
        [/not bound/, set('call.finished', 'reserved', 'other')],
        [/lacks the gateway's receipt/, set('call.finished', 'execution', undefined)],
        [/says otherwise/, set('call.finished', 'outcome', 'FAILED')],
        [
          /signature does not match/,
          (e) =>
            (e.the('call.finished').execution = e
              .the('call.finished')
              .execution.replace(/\.[^.]*$/, `.${'A'.repeat(86)}`)),
        ],
      ],
      exports: [
        [/while the task was frozen/, copyAfter('context.exported', 'transition.requested')],
        [/after the task was closed/, copyAfter('context.exported', 'task.closed')],
        [/not of the last recorded write/, set('context.exported', 'export.digest', 'other')],
        [/each item once/, set('context.exported', 'export.dispositions.0.ids', [[2, 2]])],
        [/each item once/, set('context.exported', 'handleDispositions', [], 1)],
        [/held-out lane/, set('context.exported', 'export.dispositions.0.lane', 'tool_working')],
      ],
      sessions: [
        [/does not follow/, drop('context.written', 1)],
        [/item id again/, set('context.written', 'write.added.0.id', 1, 1)],
        [/does not hold/, set('context.written', 'write.evicted', [[9, 2 ** 50]])],
        [/other items/, set('context.written', 'write.size.items', 9)],
        [/another session/, set('context.written', 'write.scope', 'other')],
        [/after the task was closed/, copyAfter('context.written', 'task.closed')],
        [/no write reached/, set('task.closed', 'revision', 99)],
        [/closed twice/, repeat('task.closed')],
        [/while the task was open/, drop('task.closed')],
        [/survived/, set('context.deleted', 'residual', 1)],
        [/open its task/, drop('task.opened')],
      ],
      resets: [
        [/keeps something/, set('transition.passed', 'commit.kept', [[1, 1]], -1)],
        [/no reason/, set('transition.requested', 'reason', '', -1)],
        [/out of order/, drop('transition.begun', -1)],
        [/pinned policy/, set('context.written', 'policy', 'other')],
      ],
    };

    it('passes it as it was', async () => assert.equal((await wrongly(() => {})).status, 'PASS'));

    for (const [control, cases] of Object.entries(VIOLATIONS)) {
      it(`fails ${GUIDANCE[control]} for each of ${cases.length} violations`, async () => {
        for (const [message, edit] of cases) {
          const report = await wrongly(edit);
          const found = report.findings.filter(({ guidance }) => guidance === GUIDANCE[control]);
          assert.match(found.map((finding) => finding.message).join('\n'), message);
          assert.equal(report.guidance.find(({ id }) => id === GUIDANCE[control]).status, 'FAIL');
        }
      });
    }

    it('[R17] takes unfinished work as in flight, until it is overdue', async () => {
      for (const [last, id] of [
        ['call.reserved', GUIDANCE.handles],
        ['task.closed', GUIDANCE.sessions],
      ]) {
        const stop = (events: Events) => events.splice(events.placeOf(last) + 1);
        assert.equal((await wrongly(stop)).status, 'PASS');
        const { guidance } = await wrongly(stop, Date.now() + 2 * HOUR);
        assert.deepEqual(
          guidance.filter(({ status }) => status !== 'PASS').map(({ id, status }) => [id, status]),
          [[id, 'INSUFFICIENT_DATA']],
        );
      }
      assert.deepEqual(codesOf(await wrongly(set('context.deleted', 'accounted', false))), ['UNFINISHED']);
    });

    it('reports, and never throws, whatever an event holds', async () => {
      assert.deepEqual(codesOf(await wrongly(set('ticket.issued', 'type', 'novel'))), ['MALFORMED']);
      const property = fc.asyncProperty(fc.nat(), fc.nat(), fc.jsonValue(), async (which, field, value) => {
        const report = await wrongly((events) => {
          const event = events[1 + (which % (events.length - 1))];
          event[Object.keys(event)[field % Object.keys(event).length]] = value;
        });
        assert.equal(report.findings.length === 0, report.status === 'PASS');
      });
      await fc.assert(property, SEEDED);
    });
  });

  it('adds and subtracts runs of ids as sets do', () => {
    const ids = fc.uniqueArray(fc.nat(30));
    const property = fc.property(ids, ids, (a, b) => {
      assert.deepEqual(union(toRanges(a), toRanges(b)), toRanges(new Set([...a, ...b])));
      assert.deepEqual(
        fromRanges(without(toRanges(a), toRanges(b))),
        fromRanges(toRanges(a.filter((id) => !b.includes(id)))),
      );
    });
    fc.assert(property, { seed: 7, numRuns: 1000 });
  });
});
