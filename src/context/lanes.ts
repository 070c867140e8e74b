// Decides what of a context the model sees, and accounts for all the rest (AID-I-004.007-G003).
import { fail } from '../core/errors.js';
import type { Lane } from '../core/source-kinds.js';
import { toRanges, type Disposition, type ExportStatement } from '../evidence/statements.js';
import type { ToolCall } from '../gen/phaselock/v1/sidecar.js';
import { isAnswered, type Context, type Exchange } from './context.js';
import { laneOf, visibleLabels, type Entry } from './item.js';
import { isMessage } from './render.js';
import type { Rules } from './rules.js';
import { expiryOf } from './window.js';

/** The specification's times are whole seconds; a clock that steps back by less is no cause to refuse. */
const CLOCK_STEP_MS = 1000;

export interface Selection {
  /** In the order that providers need: each call's result follows its turn, in the order of the calls. */
  readonly conversation: Entry[];
  /** Of all that the model can read. A turn that answers this export inherits them. */
  readonly labels: string[];
  readonly unansweredCalls: ToolCall[];
  readonly dispositions: Disposition[];
  readonly handleItems: ExportStatement['handleItems'];
}

function inCallOrder([turn, ...results]: Exchange): Entry[] {
  const order = new Map(turn.item.calls?.map((call, index) => [call.id, index]));
  const place = ({ item }: Entry) => order.get(item.answers?.call ?? '') ?? 0;
  return [turn, ...results.sort((a, b) => place(a) - place(b))];
}

function unanswered([turn, ...results]: Exchange): ToolCall[] {
  const answered = new Set(results.map(({ item }) => item.answers?.call));
  return (turn.item.calls ?? []).filter((call) => !answered.has(call.id));
}

export function selectForModel(context: Context, rules: Rules, now: number): Selection {
  const conversation: Entry[] = [];
  const labels = new Set<string>();
  const unansweredCalls: ToolCall[] = [];
  const handleItems: ExportStatement['handleItems'] = [];
  const groups: { state: Disposition['state']; lane: Lane; ids: number[] }[] = [];
  const account = (state: Disposition['state'], { item }: Entry) => {
    const lane = laneOf(item);
    const group = groups.find((other) => other.state === state && other.lane === lane);
    if (group) group.ids.push(item.id);
    else groups.push({ state, lane, ids: [item.id] });
  };

  for (const exchange of context.exchanges()) {
    const future = exchange.find(({ item }) => item.createdAt > now + CLOCK_STEP_MS);
    // An item is authenticated and dated by the broker, so only that clock can be at fault, and waiting mends it.
    if (future)
      fail('CLOCK_BEHIND', `the broker's clock is ${future.item.createdAt - now} ms behind item ${future.item.id}`);
    const { id, handle } = exchange[0].item;
    if (now >= expiryOf(exchange, rules)) {
      for (const entry of exchange) account('PRUNED_EXPIRED', entry);
    } else if (handle) {
      handleItems.push({ id, grant: handle.grant, audience: handle.audience });
    } else if (!isAnswered(exchange)) {
      for (const entry of exchange) account('AWAITING_RESULTS', entry);
      unansweredCalls.push(...unanswered(exchange));
    } else {
      for (const entry of exchange.length > 2 ? inCallOrder(exchange) : exchange) {
        account(laneOf(entry.item) === 'user_visible' ? 'EXPORTED_TEXT' : 'HELD_OUT_OF_MODEL', entry);
        if (isMessage(entry.item)) conversation.push(entry);
        for (const label of visibleLabels(entry.item)) labels.add(label);
      }
    }
  }
  const dispositions = groups.map(({ state, lane, ids }) => ({ state, lane, ids: toRanges(ids) }));
  return { conversation, labels: [...labels], unansweredCalls, dispositions, handleItems };
}
