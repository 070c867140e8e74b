// Follows the checkpoints and seals of one tenant's evidence, or of one task's.
import type { Checkpoint, Seal } from '../checkpoint.js';
import type { LineKind } from '../lines.js';
import { Chains } from './chains.js';
import { span, type Place, type Tally } from './report.js';
import type { CheckedLine, SignedEvent } from './signatures.js';

const MAX_GAPS = 1000;

interface Gap {
  readonly first: number;
  readonly last: number;
  readonly place: Place;
}

const iso = (time: number): string => new Date(time).toISOString();

export class StreamAudit {
  readonly #chains: Chains;
  #tenant: string | undefined;
  /** Its digest is unknown after a gap. */
  #last: { number: number; digest: string | undefined; restoredAt: number } = { number: 0, digest: '', restoredAt: 0 };
  /** Checkpoints that are not there. Only a seal can say whether retention took them. */
  readonly #gaps: Gap[] = [];
  /** Set if the evidence is that of one task. */
  #task: string | undefined;
  #archived: number | undefined;
  /** Set while the last line was a sound seal. */
  #sealedAt: number | undefined;
  /** Set while events go unchecked for a cause that has been reported. */
  #adrift = false;

  constructor(private readonly tally: Tally) {
    this.#chains = new Chains(tally);
  }

  take({ content, place }: CheckedLine): void {
    if (content.kind === 'torn') return this.tally.find('TRUNCATED', 'the file ends in the middle of a line', place);
    this.#sealedAt = undefined;
    switch (content.kind) {
      case 'foreign':
        return this.tally.find('MALFORMED', 'the line is not an event, checkpoint or seal in UTF-8 JSON', place);
      case 'unsound':
        return this.#unsound(content.claimed, content.cause, place);
      case 'event':
        return this.#event(content, place);
      case 'checkpoint':
        return this.#checkpoint(content.checkpoint, content.digest, place);
      case 'seal':
        return this.#seal(content.seal, place);
    }
  }

  /** Returns the time up to which the evidence is complete, if it ends in a seal. */
  conclude(): number | undefined {
    this.#chains.settle(true);
    for (const { first, last, place } of this.#gaps) {
      const checkpoints = span('checkpoint', first, last);
      if (this.#archived === undefined ? first === 1 : last <= this.#archived) {
        this.tally.find('ARCHIVED', `give the archives too: without ${checkpoints}, earlier tasks go unchecked`, place);
      } else {
        this.tally.find('DROPPED', `${checkpoints} missing`, place);
      }
    }
    if (this.#sealedAt === undefined) this.tally.find('TRUNCATED', 'the evidence does not end in a seal');
    this.#chains.conclude(this.#sealedAt ?? 0);
    if (this.#tenant !== undefined) this.tally.scopes.push({ tenant: this.#tenant, task: this.#task });
    return this.#sealedAt;
  }

  #unsound(kind: LineKind, cause: string, place: Place): void {
    const due = kind === 'event' ? this.#chains.takeUnsound() : {};
    this.tally.find('EDITED', `the ${kind} does not hold: ${cause}`, { ...place, ...due });
    if (kind !== 'checkpoint') return;
    this.#chains.settle(false);
    this.#chains.forget();
    this.#last = { ...this.#last, number: this.#last.number + 1, digest: undefined };
    this.#adrift = true;
  }

  #event(signed: SignedEvent, place: Place): void {
    const { tenant, task, session, seq } = signed.event;
    this.tally.counts.events++;
    if (this.#tenant === undefined && this.#last.number === 0) {
      this.#task = task;
      this.#chains.expect([{ task, session, from: 1, seq: Infinity, digest: '' }]);
    }
    const covered = tenant === (this.#tenant ??= tenant) && this.#chains.take(signed, place);
    if (!covered && !this.#adrift) {
      this.tally.find('UNCOVERED', 'the checkpoint before the event does not cover it', { ...place, task, seq });
    }
    this.#adrift = !covered;
  }

  #checkpoint({ tenant, number, prev, restoredAt, chains }: Checkpoint, digest: string, place: Place): void {
    this.tally.counts.checkpoints++;
    this.#arrive(tenant, { number: number - 1, digest: prev, restoredAt }, place);
    this.#last = { number, digest, restoredAt };
    this.#chains.expect(chains);
  }

  #seal(seal: Seal, place: Place): void {
    if ('chain' in seal) {
      const alone = this.#last.number === 0 && this.#chains.endAt(seal.chain);
      if (!alone)
        this.tally.find('MISSING_TASK', 'the seal is for a chain that is not there', { ...place, ...seal.chain });
      this.#chains.settle(false);
    } else {
      const named = { number: seal.checkpoint, digest: seal.digest, restoredAt: seal.restoredAt };
      this.#arrive(seal.tenant, named, place);
      this.#last = named;
      this.#archived = Math.max(this.#archived ?? 0, seal.archived);
    }
    this.#sealedAt = seal.time;
  }

  /** Checks that the evidence has come as far as the checkpoint that a line names as the one before it. */
  #arrive(tenant: string, named: { number: number; digest: string; restoredAt: number }, place: Place): void {
    const last = this.#last;
    if (this.#task !== undefined) this.tally.find('UNCOVERED', 'events come before any checkpoint', place);
    this.#chains.settle(false);
    [this.#adrift, this.#task] = [false, undefined];
    if (tenant !== (this.#tenant ??= tenant)) this.tally.find('MALFORMED', "the line is another tenant's", place);

    const follows = named.number === last.number && named.digest === (last.digest ?? named.digest);
    if (!follows) this.#chains.forget();
    const restored = named.restoredAt > last.restoredAt;
    // Past a restore, the numbers of two branches say nothing about each other.
    const forks = !follows && (named.number <= last.number || (restored && last.number > 0));
    if (!follows && !forks) this.#noteGap({ first: last.number + 1, last: named.number, place });
    if (restored) {
      const loss = forks
        ? `the evidence forks here, at checkpoint ${named.number + 1}, and the branch that ends at checkpoint ${last.number} was abandoned`
        : 'what happened between the backup and then is not in this evidence';
      this.tally.find('RESTORED', `the database was restored at ${iso(named.restoredAt)}: ${loss}`, place);
    } else if (forks) {
      const code = named.number === last.number ? 'FORKED' : 'REORDERED';
      this.tally.find(
        code,
        `the line follows another checkpoint ${named.number} than the ${last.number} before it`,
        place,
      );
    }
  }

  #noteGap(gap: Gap): void {
    if (this.#gaps.length < MAX_GAPS) this.#gaps.push(gap);
    else this.tally.find('DROPPED', `${span('checkpoint', gap.first, gap.last)} missing`, gap.place);
  }
}
