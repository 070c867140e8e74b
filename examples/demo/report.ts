// What the demo prints, and the count of its claims.
import { Role, type Message, type View } from 'phaselock/client';
import type { ItemFate } from '../../src/evidence/statements.js';

const claims = { held: 0, failed: 0 };

export const heading = (text: string) => console.log(`\n== ${text} ${'='.repeat(Math.max(0, 76 - text.length))}`);

export function claim(text: string, holds: boolean): void {
  claims[holds ? 'held' : 'failed']++;
  console.log(`  ${holds ? '[ok]   ' : '[FALSE]'} ${text}`);
}

export function conclude(): boolean {
  console.log(`\n${claims.held} claims held, ${claims.failed} false.`);
  return claims.failed === 0;
}

function row(label: string, text: string): void {
  const lines = text.split('\n').flatMap((line) => line.match(/.{1,96}(?:[ ,]|$)|.{1,96}/g) ?? []);
  console.log(`  ${label.padEnd(14)}${lines.map((line) => line.trimEnd()).join(`\n${' '.repeat(16)}`)}`);
}

function speaker({ role, sourceKind }: Message): string {
  if (sourceKind === 'task_outcome') return 'summary';
  return role === Role.USER ? 'user' : role === Role.ASSISTANT ? 'model' : 'tool';
}

const words = ({ text, toolCalls }: Message): string =>
  [text, ...toolCalls.map(({ name, argumentsJson }) => `calls ${name} ${argumentsJson}`)].filter(Boolean).join('\n');

/** `start` is the view with which the phase began, and `end` the one with which it ended. */
export function showPhase(start: View, end: View): void {
  console.log('The model sees');
  row('instructions', end.instructions);
  row('tools', start.tools.map(({ name }) => name).join(', ') || 'none');
  for (const message of end.messages) row(`${message.itemId} ${speaker(message)}`, words(message));
  console.log('Held back');
  for (const { secret, name, operations, usesLeft } of start.grants) {
    row(secret, `usable through a handle: grant ${name}, for ${operations.join(', ')}, uses: ${usesLeft}`);
  }
  if (start.grants.length === 0) row('all secrets', 'this phase has no grant');
}

/** Prints what an edge's signed receipt says became of the items that the model could see before it. */
export function showFates(before: View, fates: readonly ItemFate[]): void {
  const WHY = { inherited: 'it was written with a label in view', exchange: 'the rest of its exchange goes' };
  for (const { id, fate, cause, label, fields = [] } of fates) {
    const message = before.messages.find(({ itemId }) => itemId === id);
    if (!message || fate === 'keep') continue;
    const why = cause === 'label' ? `the edge does not keep ${label}` : (WHY[cause as keyof typeof WHY] ?? cause);
    const demoted = fields.filter((field) => field.fate === 'demote');
    const handles = demoted.map((field) => `; its ${field.label} is now grant ${field.grant}`).join('');
    row(`${id} ${speaker(message)}`, `removed at the edge: ${why}${handles}`);
  }
}
