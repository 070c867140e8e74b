// Holds the events after a checkpoint against what it says of their chains. It remembers only the tasks that may go on.
import type { CoveredChain } from '../checkpoint.js';
import type { IdRanges } from '../statements.js';
import { union, without } from './ranges.js';
import { span, type Place, type Tally } from './report.js';
import type { SignedEvent } from './signatures.js';
import { TaskAudit } from './task-audit.js';

interface Chain {
  seq: number;
  digest: string;
  /** Absent once the chain is broken, or if its beginning is not there. */
  audit?: TaskAudit;
}

/** A chain's part of the present checkpoint. */
interface Stretch {
  covered: CoveredChain;
  readonly index: number;
  next: number;
  readonly skipped: IdRanges;
  readonly late: IdRanges;
}

export class Chains {
  readonly #chains = new Map<string, Chain>();
  #stretches: Stretch[] = [];
  #bySession = new Map<string, Stretch>();
  #reached = 0;
  /** Whether something that was reported already explains a chain that begins in the middle. */
  #excused = false;

  constructor(private readonly tally: Tally) {}

  /** After a gap or a fork, what came before says nothing about what follows. */
  forget(): void {
    this.#chains.clear();
    this.#excused = true;
  }

  expect(covered: readonly CoveredChain[]): void {
    this.#stretches = covered.map((chain, index) => ({
      covered: chain,
      index,
      next: chain.from,
      skipped: [],
      late: [],
    }));
    this.#bySession = new Map(this.#stretches.map((stretch) => [stretch.covered.session, stretch]));
    this.#reached = 0;
    this.tally.counts.tasks += covered.filter(({ from }) => from === 1).length;
  }

  /** For an export of one task, which says only at its end how far it goes. */
  endAt(end: Omit<CoveredChain, 'from'>): boolean {
    const stretch = this.#bySession.get(end.session);
    if (stretch) stretch.covered = { ...end, from: 1 };
    return stretch !== undefined;
  }

  /** Returns false if the checkpoint does not cover the event. */
  take(signed: SignedEvent, at: Place): boolean {
    const { task, session, seq } = signed.event;
    const stretch = this.#bySession.get(session);
    if (stretch?.covered.task !== task || seq < stretch.covered.from || seq > stretch.covered.seq) return false;
    const place = { ...at, task, seq };
    if (seq < stretch.next || stretch.index < this.#reached) {
      this.tally.find('REORDERED', 'the event is out of order, or repeated', place);
    }
    if (seq < stretch.next) {
      stretch.late.push([seq, seq]);
      return true;
    }
    if (seq > stretch.next) stretch.skipped.push([stretch.next, seq - 1]);
    this.#link(signed, seq === stretch.next, place);
    [stretch.next, this.#reached] = [seq + 1, stretch.index];
    return true;
  }

  /** Lets an unreadable event stand for the one that is due, and says which that is. */
  takeUnsound(): Place {
    while (this.#stretches[this.#reached + 1] && isFull(this.#stretches[this.#reached])) this.#reached++;
    const stretch = this.#stretches[this.#reached];
    if (!stretch || isFull(stretch)) return {};
    const seq = stretch.next++;
    this.#chains.set(stretch.covered.session, { seq, digest: '' });
    return { task: stretch.covered.task, seq };
  }

  /** Reports what the checkpoint covers and did not come. With `truncated`, the evidence ends here. */
  settle(truncated: boolean): void {
    for (const stretch of this.#stretches) {
      const { session, task, seq, digest } = stretch.covered;
      for (const [first, last] of without(stretch.skipped, union(stretch.late))) {
        this.tally.find('DROPPED', `${span('event', first, last)} missing`, { task, seq: first });
      }
      const chain = this.#chains.get(session);
      if (!isFull(stretch)) {
        if (seq !== Infinity) this.#reportRest(stretch, truncated && stretch.index >= this.#reached);
        this.#chains.set(session, { seq, digest });
      } else if (chain?.digest && chain.digest !== digest) {
        this.tally.find('FORKED', 'the chain ends in another event than was signed for it', { task, seq });
      } else if (chain?.audit?.ended || (chain && !chain.audit && this.#excused)) {
        this.#chains.delete(session);
      }
    }
    this.expect([]);
  }

  conclude(time: number): void {
    for (const { audit } of this.#chains.values()) {
      if (audit) this.tally.counts.inFlight++;
      audit?.conclude(time);
    }
  }

  #reportRest({ covered: { task, seq }, next }: Stretch, truncated: boolean): void {
    const code = truncated ? 'TRUNCATED' : next === 1 ? 'MISSING_TASK' : 'DROPPED';
    this.tally.find(code, `${span('event', next, seq)} missing`, { task, seq: next });
  }

  #link(signed: SignedEvent, unbroken: boolean, place: Place): void {
    const { session, seq, prev } = signed.event;
    const before =
      this.#chains.get(session) ?? (seq === 1 ? { seq: 0, digest: '', audit: new TaskAudit(this.tally) } : undefined);
    const follows = before?.seq === seq - 1 && before.digest === prev;
    const explained = !unbroken || (before ? before.seq > 0 && !before.digest : this.#excused);
    if (!follows && !explained) this.tally.find('FORKED', 'the event does not follow the one before it', place);
    const chain: Chain = { seq, digest: signed.digest, audit: follows ? before.audit : undefined };
    this.#chains.set(session, chain);
    try {
      chain.audit?.take(signed, place);
    } catch {
      this.tally.find('MALFORMED', 'the event is signed, but not in a form that this release knows', place);
      delete chain.audit;
    }
  }
}

const isFull = (stretch: Stretch | undefined): boolean => !stretch || stretch.next > stretch.covered.seq;
