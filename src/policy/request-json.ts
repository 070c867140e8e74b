// A JSON body as the text of its arguments, with gaps for secrets.
import { fail, quote } from '../core/errors.js';
import { locate, members, pointerSegments } from '../core/json-text.js';
import type { Injection } from './policy.js';
import { foldCase } from './request-encoding.js';

interface Gap {
  readonly secret: string;
}
export type JsonPart = string | Gap;

/** Only what lies on the way to a gap is taken apart; the rest stays source text. */
type Branch = Map<string, Tree> | Tree[];
type Tree = JsonPart | Branch;

export function refuseClash(secret: string): never {
  fail('ARGUMENTS_INVALID', `the arguments leave no place for the secret ${quote(secret)}: the gateway fills that in`);
}

function open(tree: Tree | undefined, secret: string): Branch {
  if (tree === undefined) return new Map();
  if (tree instanceof Map || Array.isArray(tree)) return tree;
  if (typeof tree !== 'string' || !/^[{[]/.test(tree)) refuseClash(secret);
  if (tree.startsWith('{')) return members(tree);
  return (locate(tree, ['/*']) ?? []).map(({ start, end }) => tree.slice(start, end));
}

function insert(tree: Tree | undefined, [step, ...rest]: string[], secret: string): Tree {
  if (step === undefined) return tree === undefined ? { secret } : refuseClash(secret);
  const branch = open(tree, secret);
  if (Array.isArray(branch)) {
    const index = /^\d+$/.test(step) ? Number(step) : -1;
    return branch.with(index, insert(branch[index] ?? refuseClash(secret), rest, secret));
  }
  const folded = foldCase(step);
  for (const key of branch.keys()) if (key !== step && foldCase(key) === folded) refuseClash(secret);
  return branch.set(step, insert(branch.get(step), rest, secret));
}

function write(tree: Tree, parts: JsonPart[]): void {
  if (!(tree instanceof Map || Array.isArray(tree))) return void parts.push(tree);
  const isList = Array.isArray(tree);
  let separator = '';
  parts.push(isList ? '[' : '{');
  for (const [key, child] of tree.entries()) {
    parts.push(isList ? separator : `${separator}${JSON.stringify(key)}:`);
    write(child, parts);
    separator = ',';
  }
  parts.push(isList ? ']' : '}');
}

export function draftJson(given: ReadonlyMap<string, string>, injections: readonly Injection[]): JsonPart[] {
  let tree: Tree = new Map<string, Tree>(given);
  for (const injection of injections) {
    if (injection.as !== 'json') continue;
    tree = insert(tree, pointerSegments(injection.pointer), injection.secret);
  }
  const parts: JsonPart[] = [];
  write(tree, parts);
  return parts;
}
