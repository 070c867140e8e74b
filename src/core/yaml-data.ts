// From YAML's syntax tree to JSON data. The library's own conversion forgets positions, and can only limit how often
// an anchor is used, not how much data that makes.
import { isAlias, isMap, isScalar, type ParsedNode, type Scalar, type YAMLMap, type YAMLSeq } from 'yaml';
import { quote } from './errors.js';
import type { Path } from './problems.js';

export const MAX_DEPTH = 64;
/** Values plus characters, with every alias written out. */
const MAX_EXPANDED_SIZE = 8 * 2 ** 20;
const MAX_FLAWS = 1000;

export interface Flaw {
  readonly offset: number;
  readonly message: string;
  readonly suggestion?: string;
}

export const TOO_DEEP = `is nested more than ${MAX_DEPTH} levels deep`;

interface Converted {
  readonly value: unknown;
  readonly size: number;
  readonly depth: number;
}

const NOTHING: Converted = { value: null, size: 1, depth: 0 };

export const isMapping = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export class YamlData {
  readonly flaws: Flaw[] = [];
  readonly value: unknown;
  readonly #anchors = new Map<string, Converted>();
  readonly #offsets = new Map<unknown, Map<string, number>>();
  #size = 0;

  constructor(
    root: ParsedNode | null,
    private readonly roundNumbers: boolean,
  ) {
    this.value = this.#convert(root).value;
  }

  /** Where the entry at `path` is written or, if it is absent, the nearest one above it. */
  offsetOf(path: Path): number {
    let [value, offset] = [this.value, 0];
    for (const key of path) {
      const found = this.#offsets.get(value)?.get(String(key));
      if (found === undefined) break;
      [value, offset] = [(value as Record<PropertyKey, unknown>)[key], found];
    }
    return offset;
  }

  #refuse(node: ParsedNode, message: string, suggestion?: string): Converted {
    if (this.flaws.length < MAX_FLAWS) this.flaws.push({ offset: node.range[0], message, suggestion });
    return NOTHING;
  }

  #convert(node: ParsedNode | null): Converted {
    if (!node || this.#size > MAX_EXPANDED_SIZE) return NOTHING;
    const sizeBefore = this.#size;
    let converted: Converted;
    if (isAlias(node)) {
      converted =
        this.#anchors.get(node.source) ??
        this.#refuse(
          node,
          `no anchor ${quote(node.source)} is complete before this alias`,
          'quote text that starts with *',
        );
    } else {
      converted = isScalar(node) ? this.#scalar(node) : isMap(node) ? this.#mapping(node) : this.#list(node);
      if (node.anchor) this.#anchors.set(node.anchor, converted);
    }
    if (this.#size > MAX_EXPANDED_SIZE) return NOTHING;
    this.#size = sizeBefore + converted.size;
    if (this.#size > MAX_EXPANDED_SIZE) return this.#refuse(node, 'aliases expand the file to more than 8 MiB');
    return converted.depth > MAX_DEPTH ? this.#refuse(node, TOO_DEEP) : converted;
  }

  #scalar(node: Scalar.Parsed): Converted {
    const { value, source } = node;
    if (typeof value === 'string' && !value.isWellFormed()) return this.#refuse(node, 'has half a surrogate pair');
    if (typeof value === 'number' && !this.roundNumbers) {
      if (!(Math.abs(value) <= Number.MAX_SAFE_INTEGER)) {
        return this.#refuse(node, 'this number cannot be held exactly', 'put it in quotes if it is text');
      }
      if (/^[-+]?0\d/.test(source)) {
        return this.#refuse(node, 'a number with a leading zero is ambiguous', 'drop the zero, or put it in quotes');
      }
    }
    return { value, size: Math.max(1, source.length), depth: 0 };
  }

  #list(node: YAMLSeq.Parsed): Converted {
    const items = node.items.map((item) => this.#convert(item));
    const value = items.map((item) => item.value);
    this.#offsets.set(value, new Map(node.items.map((item, index) => [String(index), item.range[0]])));
    return holding(value, items);
  }

  #mapping(node: YAMLMap.Parsed): Converted {
    const value: Record<string, unknown> = {};
    const offsets = new Map<string, number>();
    const written = new Set<string>();
    const parts: Converted[] = [];
    for (const pair of node.items) {
      const [key, member] = [this.#convert(pair.key), this.#convert(pair.value)];
      const name = String(key.value);
      parts.push(key, member);
      if (key === NOTHING) continue;
      if (written.has(name)) this.#refuse(pair.key, `the key ${quote(name)} appears twice`, 'keep one of them');
      written.add(name);
      if (name === '__proto__') this.#refuse(pair.key, '"__proto__" cannot be a key');
      else if (name === '<<' && isScalar(pair.key) && pair.key.type === 'PLAIN') {
        for (const merged of [member.value].flat()) {
          if (!isMapping(merged)) this.#refuse(pair.key, 'only mappings can be merged with <<');
          for (const [inherited, offset] of isMapping(merged) ? (this.#offsets.get(merged) ?? []) : []) {
            if (offsets.has(inherited)) continue;
            value[inherited] = (merged as Record<string, unknown>)[inherited];
            offsets.set(inherited, offset);
          }
        }
      } else {
        value[name] = member.value;
        offsets.set(name, pair.key.range[0]);
      }
    }
    this.#offsets.set(value, offsets);
    return holding(value, parts);
  }
}

const holding = (value: unknown, parts: readonly Converted[]): Converted => ({
  value,
  size: parts.reduce((size, part) => size + part.size, 1),
  depth: parts.reduce((depth, part) => Math.max(depth, part.depth), 0) + 1,
});
