import { Option, type Command } from 'commander';
import type { GraphFormat } from '../../policy/views/graph.js';
import type { ImportOptions } from '../../policy/openapi/import.js';
import type { SignOptions } from './actions.js';

const actions = () => import('./actions.js');

export function addPolicyCommand(program: Command): void {
  const policy = program.command('policy').description('write, check, review and sign policies');

  policy
    .command('init')
    .description('print a complete starter policy')
    .action(async () => void process.stdout.write(await (await import('../../policy/starter.js')).starterPolicy()));
  policy
    .command('check <file>')
    .description('compile a policy, and print its digest or all its mistakes')
    .action(async (file: string) => (await actions()).check(file));
  policy
    .command('sign <file>')
    .description('compile a policy and sign it into a bundle')
    .requiredOption('--key <file>', 'policy.keys.json from keygen')
    .option('--issuer <name>', 'the issuer that the daemons expect', 'phaselock')
    .option('--audience <name>', 'the audience that the daemons expect', 'phaselock')
    .option('--lifetime <duration>', 'how long the bundle is valid', '90d')
    .option('--out <file>', 'write the bundle here, atomically, instead of printing it')
    .action(async (file: string, options: SignOptions) => (await actions()).sign(file, options));
  policy
    .command('explain <file>')
    .description('show what the model can see and call in each phase')
    .option('--phase <name>', 'only this phase')
    .action(async (file: string, { phase }: { phase?: string }) => (await actions()).explain(file, phase));
  policy
    .command('graph <file>')
    .description('draw the phases and edges')
    .addOption(new Option('--format <format>', 'the notation').choices(['text', 'mermaid', 'dot']).default('text'))
    .action(async (file: string, { format }: { format: GraphFormat }) => (await actions()).graph(file, format));
  policy
    .command('diff <old> <new>')
    .description('say what a change widens and narrows')
    .option('--exit-code', 'exit with 2 if anything may widen')
    .action(async (before: string, after: string, { exitCode }: { exitCode?: boolean }) =>
      (await actions()).diff(before, after, exitCode ?? false),
    );
  policy
    .command('import-openapi')
    .description('print a policy for chosen operations of an OpenAPI 3.0 or 3.1 file')
    .argument('<file>', 'YAML or JSON')
    .argument('[operations...]', 'each an operationId, or like "GET /pets/{id}"; with none, they are listed')
    .option('--tool <name>', "the tool's name", 'api')
    .option('--url <url>', "the tool's URL, instead of the file's first server")
    .option('--client-id <id>', 'for an OAuth2 client-credentials scheme')
    .option('--bearer', "send a bearer token, whatever the file's security says")
    .action(async (file: string, operations: string[], options: ImportOptions) =>
      (await actions()).importOpenApi(file, operations, options),
    );
  policy
    .command('schema')
    .description('print the JSON Schema of policy files, for editors')
    .action(async () => (await actions()).schema());
}
