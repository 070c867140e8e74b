import { Counter, type Registry } from 'prom-client';
import type { Reason } from '../core/reasons.js';
import type { Event } from '../evidence/events.js';
import { countRanges } from '../evidence/statements.js';
import { Updates } from '../telemetry/updates.js';

const STAGES = [
  'requested',
  'approved',
  'denied',
  'issued',
  'cancelled',
  'begun',
  'prepared',
  'committed',
  'passed',
  'failed',
  'quarantined',
  'reconciled',
] as const;
const FATES = ['keep', 'remove', 'tombstone', 'demote'] as const;
const HANDLE_STATES = ['handed_out', 'reserved', 'revoked'] as const;
const OUTCOMES = ['SUCCEEDED', 'FAILED', 'UNKNOWN', 'NOT_EXECUTED'] as const;

/** Returns the function that counts under one label. The series of `values` exist from the start. */
function counterBy<Value extends string>(
  placement: { registers: Registry[]; collect: () => void },
  { name, help, label }: { name: string; help: string; label: string },
  values: readonly Value[],
): (value: Value, amount?: number) => void {
  const counter = new Counter({ name, help, labelNames: [label], ...placement });
  for (const value of values) counter.inc({ [label]: value }, 0);
  return (value, amount = 1) => {
    if (amount > 0) counter.inc({ [label]: value }, amount);
  };
}

/** Counters follow the evidence, so they move only for what was committed, and on one replica alone. */
export class BrokerMetrics {
  readonly #event;
  readonly #stage;
  readonly #fate;
  readonly #handles;
  readonly #outcome;
  readonly #demotions;
  readonly #replays;
  readonly #refusedBundles;
  readonly #failedCheckpoints;
  readonly #updates = new Updates();

  constructor(registry: Registry) {
    const placement = { registers: [registry], collect: this.#updates.collect };
    const by = <Value extends string>(name: string, help: string, label: string, values: readonly Value[]) =>
      counterBy(placement, { name, help, label }, values);
    const plain = (name: string, help: string) => new Counter({ name, help, ...placement });
    this.#event = by<Event['type']>('phaselock_events_total', 'Evidence events, by type.', 'type', []);
    this.#stage = by('phaselock_transitions_total', 'Transitions and resets that reached a stage.', 'stage', STAGES);
    this.#fate = by('phaselock_item_fates_total', 'Items at edges that passed, by fate.', 'fate', FATES);
    this.#handles = by('phaselock_handles_total', 'Handles that entered a state.', 'state', HANDLE_STATES);
    this.#outcome = by('phaselock_tool_calls_total', 'Calls to tools, by their first outcome.', 'outcome', OUTCOMES);
    this.#demotions = plain('phaselock_demotions_total', 'Values that became grants at edges that passed.');
    this.#replays = plain('phaselock_handle_replays_total', 'Uses of a handle that was spent already.');
    this.#refusedBundles = plain('phaselock_policy_refusals_total', 'Tries to load a bundle that was refused.');
    this.#failedCheckpoints = plain('phaselock_checkpoint_failures_total', 'Rounds of checkpoints that failed.');
  }

  committed(event: Event): void {
    this.#updates.add(() => this.#count(event));
  }

  #count(event: Event): void {
    this.#event(event.type);
    if ('revokedHandles' in event) this.#handles('revoked', event.revokedHandles);
    if ('handles' in event)
      this.#handles(event.type === 'call.reserved' ? 'reserved' : 'handed_out', event.handles.length);
    if (event.type === 'grants.revoked') this.#handles('revoked', event.handleCount);
    else if (event.type === 'call.finished') this.#outcome(event.outcome);
    else if (event.type === 'transition.decided') this.#stage(event.approved ? 'approved' : 'denied');
    else if (event.type === 'transition.failed') this.#stage(event.committed ? 'quarantined' : 'failed');
    else if (event.type.startsWith('transition.'))
      this.#stage(event.type.slice('transition.'.length) as (typeof STAGES)[number]);
    if (event.type === 'transition.passed') this.#crossed(event);
  }

  /** Unlike the evidence of refusals, this has no limit on its rate. */
  refused(reason: Reason): void {
    if (reason === 'HANDLE_REPLAYED') this.#replays.inc();
  }

  bundleRefused(): void {
    this.#refusedBundles.inc();
  }

  checkpointFailed(): void {
    this.#failedCheckpoints.inc();
  }

  #crossed({ commit, grants }: Event<'transition.passed'>): void {
    this.#fate('keep', countRanges(commit.kept));
    for (const { fate } of commit.fates) this.#fate(fate);
    const demoted = commit.fates.flatMap(({ grant, fields = [] }) => [grant, ...fields.map((field) => field.grant)]);
    this.#demotions.inc(grants.filter(({ name }) => demoted.includes(name)).length);
  }
}
