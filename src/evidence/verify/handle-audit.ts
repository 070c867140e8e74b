// Replays grants, handles and calls (AID-I-004.007-G002).
import { quote } from '../../core/errors.js';
import type { Event, GrantRecord, HandleRecord } from '../events.js';
import type { SignedEvent } from './signatures.js';
import type { Expect } from './report.js';

interface Grant {
  readonly record: GrantRecord;
  usesLeft: number;
  revoked: boolean;
}

interface Call {
  readonly event: Event<'call.reserved'>;
  readonly digest: string;
  readonly charged: Grant[];
  unknown: boolean;
  /** Whether its outcome came with the gateway's receipt. */
  heard?: boolean;
}

export class HandleAudit {
  /** Those without a final outcome, by reservation. */
  readonly calls = new Map<string, Call>();
  readonly #grants = new Map<string, Grant>();
  readonly #handles = new Map<string, { readonly record: HandleRecord; spent: boolean }>();
  readonly #usedByRule = new Map<string, number>();
  readonly #reservations = new Set<string>();
  #closed = false;

  /** No handle or grant of the epoch before survives. */
  startEpoch(grants: readonly GrantRecord[]): void {
    this.#grants.clear();
    this.#handles.clear();
    this.granted(grants);
  }

  granted(records: readonly GrantRecord[]): void {
    for (const record of records) this.#grants.set(record.name, { record, usesLeft: record.uses, revoked: false });
  }

  revoked(names: readonly string[]): void {
    for (const name of names) {
      const grant = this.#grants.get(name);
      if (grant) grant.revoked = true;
    }
  }

  closed(): void {
    this.#closed = true;
    this.startEpoch([]);
    // The broker goes on asking about a call until the gateway has been heard.
    for (const [reservation, { heard }] of this.calls) if (heard) this.calls.delete(reservation);
  }

  /** An export may hand out again a handle that is still unspent. */
  issued(records: readonly HandleRecord[], time: number, expect: Expect): void {
    for (const record of records) {
      const grant = this.#liveGrant(record.grant, time, expect)?.record;
      const within = !grant || (record.audience === grant.audience && record.expiresAt <= grant.expiresAt);
      expect(within, `a handle goes beyond grant ${quote(record.grant)}`);
      if (this.#handles.get(record.digest)?.spent) expect(false, 'a spent handle was issued again');
      else this.#handles.set(record.digest, { record, spent: false });
    }
  }

  reserved(event: Event<'call.reserved'>, digest: string, expect: Expect): void {
    const { reservation, time, operation, audience } = event;
    expect(!this.#reservations.has(reservation), 'a reservation was made twice');
    this.#reservations.add(reservation);
    const charged: Grant[] = [];
    this.calls.set(reservation, { event, digest, charged, unknown: false });
    for (const used of event.handles) {
      const handle = this.#handles.get(used.digest);
      expect(handle?.record.grant === used.grant, 'a handle was used that this epoch did not issue under its grant');
      if (handle) {
        expect(!handle.spent, 'a handle was spent twice');
        expect(time < handle.record.expiresAt, 'an expired handle was used');
        handle.spent = true;
      }
      const grant = this.#liveGrant(used.grant, time, expect);
      if (!grant) continue;
      const { record } = grant;
      const covers =
        record.operations.includes(operation) && record.audience === audience && record.secret === used.secret;
      expect(covers, `grant ${quote(record.name)} does not cover ${quote(operation)}`);
      charged.push(grant);
      const usedInTask = this.#charge(grant, 1);
      expect(grant.usesLeft >= 0, `grant ${quote(record.name)} is overspent`);
      expect(usedInTask <= record.usesPerTask, `the task's allowance of ${quote(record.rule)} is overspent`);
    }
  }

  ended(event: Event<'call.finished' | 'call.settled'>, execution: SignedEvent['execution'], expect: Expect): void {
    const { reservation, outcome } = event;
    const call = this.calls.get(reservation);
    const first = event.type === 'call.finished';
    expect(call?.unknown === !first, 'a call was ended twice, or without a reservation');
    checkExecution(event, execution, expect);
    if (!call) return;
    const same = event.reserved === call.digest && event.operationDigest === call.event.operationDigest;
    expect(same, 'the outcome is not bound to its reservation');

    if (outcome === 'NOT_EXECUTED') {
      for (const grant of call.charged) this.#charge(grant, -1);
      for (const used of first ? call.event.handles : []) {
        const handle = this.#handles.get(used.digest);
        if (handle) handle.spent = false;
      }
    }
    call.unknown = outcome === 'UNKNOWN' && !(this.#closed && execution);
    call.heard = execution !== undefined;
    if (!call.unknown) this.calls.delete(reservation);
    this.granted(event.grants);
  }

  #liveGrant(name: string, time: number, expect: Expect): Grant | undefined {
    const grant = this.#grants.get(name);
    expect(
      grant?.revoked === false && time < grant.record.expiresAt,
      `grant ${quote(name)} is absent, revoked or expired`,
    );
    return grant;
  }

  /** Returns the uses of the grant's rule in the whole task. */
  #charge(grant: Grant, uses: number): number {
    const { rule, uses: most } = grant.record;
    grant.usesLeft = Math.min(most, grant.usesLeft - uses);
    const used = (this.#usedByRule.get(rule) ?? 0) + uses;
    this.#usedByRule.set(rule, used);
    return used;
  }
}

/** Only the orchestrator's settlement can say that a tool answered without the gateway's receipt. */
function checkExecution(
  event: Event<'call.finished' | 'call.settled'>,
  execution: SignedEvent['execution'],
  expect: Expect,
): void {
  if (typeof execution === 'string') return expect(false, `the gateway's receipt is ${execution}`);
  if (!execution) {
    const answered = event.outcome === 'SUCCEEDED' || event.outcome === 'FAILED';
    return expect(!answered || event.type === 'call.settled', "the outcome lacks the gateway's receipt");
  }
  const fields = ['reservation', 'operationDigest', 'outcome', 'resultDigest'] as const;
  expect(
    fields.every((field) => execution[field] === event[field]),
    "the gateway's receipt says otherwise",
  );
}
