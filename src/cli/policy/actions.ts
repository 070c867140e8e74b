import { realpath } from 'node:fs/promises';
import { quote, UsageError } from '../../core/errors.js';
import { KeyRing } from '../../core/keys.js';
import { checkShape, printable, suggestName } from '../../core/problems.js';
import { readYamlFile } from '../../core/yaml-file.js';
import { policyDigest, signBundle } from '../../policy/bundle.js';
import { compilePolicy } from '../../policy/compile.js';
import { policyJsonSchema } from '../../policy/file/schema.js';
import { period } from '../../policy/file/values.js';
import { listOperations, policyFromOpenApi, type ImportOptions } from '../../policy/openapi/import.js';
import { describeChanges, diffPolicies } from '../../policy/views/diff.js';
import { explainPhase, summarize } from '../../policy/views/explain.js';
import { drawGraph, phasesInOrder, type GraphFormat } from '../../policy/views/graph.js';
import { readKeyFile } from '../keygen/files.js';
import { replaceFile } from '../replace-file.js';

export interface SignOptions {
  readonly key: string;
  readonly issuer: string;
  readonly audience: string;
  readonly lifetime: string;
  readonly out?: string;
}

const compile = async (file: string) => compilePolicy(await readYamlFile(file));

/** Lines hold text from files, which must not reach the terminal as commands or as further lines. */
const print = (lines: readonly string[]) => console.log(lines.map(printable).join('\n'));

export const check = async (file: string): Promise<void> => print(summarize(await compile(file)));

export const graph = async (file: string, format: GraphFormat): Promise<void> =>
  print(drawGraph(await compile(file), format));

export const schema = (): void => console.log(JSON.stringify(policyJsonSchema(), null, 2));

export async function explain(file: string, only?: string): Promise<void> {
  const policy = await compile(file);
  const phases = phasesInOrder(policy);
  if (only !== undefined && !phases.includes(only)) {
    throw new UsageError(`there is no phase ${quote(only)}: ${suggestName(only, phases)}`);
  }
  print((only ? [only] : phases).flatMap((phase) => ['', ...explainPhase(policy, phase)]).slice(1));
}

export async function diff(oldFile: string, newFile: string, failOnWidening: boolean): Promise<void> {
  const changes = diffPolicies(await compile(oldFile), await compile(newFile));
  print(describeChanges(changes));
  if (failOnWidening && changes.some(({ effect }) => effect === 'widens')) process.exitCode = 2;
}

export async function sign(file: string, { key, issuer, audience, lifetime, out }: SignOptions): Promise<void> {
  const span = checkShape(period, lifetime);
  if (!span.ok) {
    const causes = span.problems.flatMap(({ message, suggestion }) => [message, suggestion ?? []]).flat();
    throw new UsageError(`--lifetime ${causes.join(': ')}`);
  }
  const keys = (await readKeyFile(key)).filter(
    (each) => each.purpose === 'policy' && each.status === 'active' && each.d,
  );
  if (keys.length === 0)
    throw new UsageError(`${key} has no active private policy key: use policy.keys.json from keygen`);
  const policy = await compile(file);
  const now = Date.now();
  const bundle = signBundle(policy, { issuer, audience, lifetimeMs: span.data, now }, new KeyRing(keys));
  if (out === undefined) return console.log(bundle);

  const [target, ...inputs] = await Promise.all([out, file, key].map((path) => realpath(path).catch(() => path)));
  if (inputs.some((input) => input === target))
    throw new UsageError('--out names the policy or the key file, which would be lost');
  await replaceFile(out, `${bundle}\n`);
  const until = new Date(now + span.data).toISOString();
  print([`Signed version ${policy.version} (${policyDigest(policy)}) with ${keys[0]?.kid}, valid until ${until}.`]);
}

export async function importOpenApi(file: string, operations: string[], options: ImportOptions): Promise<void> {
  const source = await readYamlFile(file, { roundNumbers: true, maxTokens: 2_000_000 });
  if (operations.length > 0) return void process.stdout.write(await policyFromOpenApi(source, operations, options));
  const choices = listOperations(source).map((line) => `  ${printable(line)}`);
  throw new UsageError(['name the operations to import, after the file:', ...choices].join('\n'));
}
