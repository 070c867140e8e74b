// A daemon's settings: its file, then PHASELOCK__ variables over that, then flags over both.
import type { z } from 'zod';
import { quote, UsageError } from '../core/errors.js';
import { checkShape, formatPath, printable, type Problem } from '../core/problems.js';
import { parseYaml, readYamlFile } from '../core/yaml-file.js';

export interface ConfigurationFlags {
  readonly config?: string;
  /** Each is `path.to.key=value`. */
  readonly set?: readonly string[];
}

/** Two underscores, because Kubernetes itself sets variables such as PHASELOCK_BROKER_PORT for each Service. */
const PREFIX = 'PHASELOCK__';

interface Override {
  readonly path: readonly string[];
  readonly text: string;
  /** What to call it in an error. */
  readonly origin: string;
}

const camelCase = (name: string): string =>
  name.toLowerCase().replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());

const fromEnvironment = (environment: NodeJS.ProcessEnv): Override[] =>
  Object.entries(environment)
    .filter(([name]) => name.startsWith(PREFIX))
    .sort(([a], [b]) => a.length - b.length)
    .map(([name, text = '']) => ({ path: name.slice(PREFIX.length).split('__').map(camelCase), text, origin: name }));

function fromFlag(flag: string): Override {
  const [, key, text = ''] = /^([^=]+)=(.*)$/s.exec(flag) ?? [];
  if (!key) throw new UsageError(`--set takes key=value, such as telemetry.logLevel=debug, not ${quote(flag)}`);
  return { path: key.split('.'), text, origin: `--set ${key}` };
}

/** Lists, mappings, quoted text, whole numbers and booleans are YAML. All else, such as a URL, is taken as it is. */
const valueOf = ({ text, origin }: Override): unknown =>
  /^([[{"']|(true|false|0|[1-9]\d*)$)/.test(text) && !/^\[[\da-f:.]+\]:\d+$/i.test(text)
    ? parseYaml(text, origin).value
    : text;

function withValue(data: unknown, [key, ...rest]: readonly string[], value: unknown): unknown {
  if (key === undefined) return value;
  const mapping = typeof data === 'object' && !Array.isArray(data) ? { ...data } : {};
  return { ...mapping, [key]: withValue(new Map(Object.entries(mapping)).get(key), rest, value) };
}

/** Reports every mistake at once, each at the line, variable or flag that it comes from. */
export async function readConfiguration<Schema extends z.ZodType>(
  schema: Schema,
  { config, set = [] }: ConfigurationFlags,
  environment = process.env,
): Promise<z.output<Schema>> {
  const path = config ?? environment['PHASELOCK_CONFIG'];
  const file = path ? await readYamlFile(path) : undefined;
  const overrides = [...fromEnvironment(environment), ...set.map(fromFlag)];
  const data = overrides.reduce<unknown>(
    (sum, override) => withValue(sum, override.path, valueOf(override)),
    file?.value ?? {},
  );
  const result = checkShape(schema, data);
  if (result.ok) return result.data;

  const originOf = ({ path, message }: Problem) =>
    overrides.findLast((override) => {
      const reaches = override.path.every((key, index) => key === path[index]);
      return (
        reaches || (message.includes('not a known key') && path.every((key, index) => key === override.path[index]))
      );
    })?.origin;
  const inFile = result.problems.filter((problem) => file && !originOf(problem));
  const elsewhere = result.problems
    .filter((problem) => !inFile.includes(problem))
    .map((problem) => {
      const line = `${originOf(problem) ?? 'configuration'}: ${formatPath(problem.path)} ${problem.message}`;
      return `${printable(line)}${problem.suggestion ? `\n    ${printable(problem.suggestion)}` : ''}`;
    });
  throw new UsageError([...(file && inFile.length > 0 ? [file.explain(inFile).message] : []), ...elsewhere].join('\n'));
}
