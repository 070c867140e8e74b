import type { Command } from 'commander';

const actions = () => import('./actions.js');

export function addKeygenCommand(program: Command): void {
  const keygen = program
    .command('keygen')
    .description('make the keys of a new installation, or rotate one')
    .requiredOption('--dir <dir>', 'the folder of key files')
    .configureHelp({ showGlobalOptions: true })
    .helpCommand(false);
  const dir = () => keygen.opts<{ dir: string }>().dir;
  keygen.action(async () => (await actions()).generate(dir()));

  keygen
    .command('add')
    .description('add a standby key, which is accepted but not yet used, and print its id')
    .argument('<purpose>', 'policy, broker-signing, gateway-signing, seal, pepper or wrap')
    .action(async (purpose: string) => (await actions()).add(dir(), purpose));
  keygen
    .command('activate <kid>')
    .description('start using a standby key, and put the active one on standby')
    .action(async (kid: string) => (await actions()).activate(dir(), kid));
  keygen
    .command('revoke <kid>')
    .description('stop accepting a standby key, and whatever was made with it')
    .action(async (kid: string) => (await actions()).revoke(dir(), kid));
  keygen
    .command('list')
    .description('show each key and its status')
    .action(async () => (await actions()).list(dir()));
}
