// Replays a context's population: every write follows the last, and every export and transition accounts for each item.
import type { Event } from '../events.js';
import { countRanges, scopeDigest, type CommitStatement, type IdRanges, type WriteStatement } from '../statements.js';
import type { Expect } from './report.js';
import { partitions, rangesOf, union, without } from './ranges.js';

export class ContextAudit {
  revision = 0;
  digest = '';
  #ids: IdRanges = [];
  #nextItemId = 1;
  #scope: string | undefined;

  written(event: Event<'context.written'>, expect: Expect): void {
    const { write } = event;
    const follows = write.previous === this.digest && write.revision === this.revision + 1;
    expect(follows, `write ${write.revision} does not follow revision ${this.revision}`);
    expect(
      write.added.every(({ id }) => id >= this.#nextItemId),
      'a write uses an item id again',
    );
    const [present, leaving] = [union(this.#ids, rangesOf(write.added)), union(write.expired, write.evicted)];
    expect(without(leaving, present).length === 0, 'a write evicts an item that the context does not hold');
    this.#advance(event, write, without(present, leaving), expect);
  }

  exported({ export: statement, handleDispositions, epoch }: Event<'context.exported'>, expect: Expect): void {
    const current = statement.revision === this.revision && statement.digest === this.digest;
    expect(current && statement.epoch === epoch, `the export is not of the last recorded write, ${this.revision}`);
    const dispositions = [...statement.dispositions, ...handleDispositions];
    const parts = dispositions.map(({ ids }) => ids);
    expect(
      partitions(parts, this.#ids) && statement.population === countRanges(this.#ids),
      'the export does not account for each item once',
    );
    for (const { state, lane } of dispositions) {
      if (state === 'EXPORTED_TEXT') expect(lane === 'user_visible', 'text of a held-out lane was exported');
      if (state === 'EXPORTED_HANDLE') expect(lane === 'secret_handles', 'a handle of another lane was exported');
    }
  }

  crossed(event: Event<'transition.passed'>, expect: Expect): void {
    const { commit, reset } = event;
    const { kept, fates, added } = commit;
    if (reset) expect(kept.length + fates.length + added.length === 0, 'the reset keeps something');
    else expect(partitions([kept, rangesOf(fates)], this.#ids), 'the transition does not give each item one fate');
    expect(commit.revision > this.revision, 'the commit is not above the last recorded write');
    const demoted = new Set(fates.filter(({ fate }) => fate === 'demote').map(({ id }) => id));
    const surviving = union(kept, rangesOf(fates.filter(({ fate }) => fate === 'keep' || fate === 'tombstone')));
    const older = added.filter(
      ({ id, kind }) => id < this.#nextItemId && !(demoted.has(id) && kind === 'secret_broker_handle'),
    );
    expect(without(rangesOf(older), surviving).length === 0, 'the transition brings back an item that it took away');
    this.#advance(event, commit, union(surviving, rangesOf(added)), expect);
  }

  #advance(event: Event, statement: WriteStatement | CommitStatement, ids: IdRanges, expect: Expect): void {
    const inScope = statement.scope === (this.#scope ??= scopeDigest(event)) && statement.epoch === event.epoch;
    expect(inScope, 'the statement is of another session or epoch');
    expect(statement.size.items === countRanges(ids), 'the context holds other items than its history adds up to');
    this.revision = statement.revision;
    this.digest = statement.digest;
    this.#nextItemId = statement.nextItemId;
    this.#ids = ids;
  }
}
