// A model's turn as an ordered list of texts, calls and reasoning blocks. The texts and calls are stored as the turn's
// own fields. Its provider state holds the blocks and the order, so that all of it goes back as it came.
import type { ToolCall } from '../../gen/phaselock/v1/sidecar.js';
import type { Turn } from '../view.js';
import type { ModelStep } from './conversation.js';

/** `extra` holds the provider's other fields of a text or a call. */
export type Piece<Block, Extra = never> =
  | { readonly text: string; readonly extra?: Extra }
  | { readonly call: ToolCall; readonly extra?: Extra }
  | { readonly block: Block };

type Slot<Block, Extra> = { length: number; extra?: Extra } | { call: number; extra?: Extra } | { block: Block };

export function turnOf<Block, Extra>(provider: string, given: readonly Piece<Block, Extra>[]): Turn {
  // Providers refuse reasoning that nothing follows, which is what a cut-off answer leaves.
  const pieces = given.slice(0, given.findLastIndex((piece) => 'call' in piece || ('text' in piece && piece.text)) + 1);
  const toolCalls: ToolCall[] = [];
  let text = '';
  const slots = pieces.map((piece): Slot<Block, Extra> => {
    if ('block' in piece) return piece;
    if ('call' in piece) return { call: toolCalls.push(piece.call) - 1, extra: piece.extra };
    text += piece.text;
    return { length: piece.text.length, extra: piece.extra };
  });
  const isPlain = slots.every((slot) => !('block' in slot || slot.extra));
  return { text, toolCalls, providerState: isPlain ? '' : `${provider} ${JSON.stringify(slots)}` };
}

/** Another provider's state is left out. */
export function piecesOf<Block, Extra = never>(provider: string, step: ModelStep): Piece<Block, Extra>[] {
  const { text, calls, providerState } = step;
  if (!providerState.startsWith(`${provider} `))
    return [...(text ? [{ text }] : []), ...calls.map((call) => ({ call }))];
  const slots = JSON.parse(providerState.slice(provider.length)) as Slot<Block, Extra>[];
  // The sidecar may have taken a credential out of the text, so the last slot takes whatever is left.
  const lastText = slots.findLastIndex((slot) => 'length' in slot);
  let offset = 0;
  return slots.flatMap((slot, index): Piece<Block, Extra>[] => {
    if ('block' in slot) return [slot];
    const { extra } = slot;
    if ('call' in slot) return calls.slice(slot.call, slot.call + 1).map((call) => ({ call, extra }));
    const part = text.slice(offset, index === lastText ? undefined : (offset += slot.length));
    return /\S/.test(part) ? [{ text: part.toWellFormed(), extra }] : [];
  });
}
