// `npm run test:package`: the last commit, installed outside the checkout as users install it. It needs the npm
// registry and may compile better-sqlite3 several times, so it is no part of `npm test`.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { scratchFolder, startServer } from '../support/server-process.js';

const { peerDependencies: PEERS, devDependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
const NATIVE = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';

const AGENT = `
import { connect, type View } from 'phaselock/client';
import { verifyEvidence } from 'phaselock/evidence';
const phaselock = await connect({ dev: '.phaselock' });
const view: View = await phaselock.task().user('Hello');
// @ts-expect-error A view holds no handle.
view.handles;
console.log(view.phase, typeof verifyEvidence);
await phaselock.close();
`;
const ADAPTERS = `
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { messagesModel } from 'phaselock/anthropic';
import { agentNode } from 'phaselock/langgraph';
import { chatModel } from 'phaselock/openai';
agentNode(messagesModel(new Anthropic({ apiKey: 'unused' }), { model: 'any', max_tokens: 1 }));
// @ts-expect-error Storage cannot be turned on.
console.log(typeof chatModel(new OpenAI({ apiKey: 'unused' }), { model: 'any', store: true }));
`;

const run = async (cwd: string, program: string, ...args: string[]) =>
  (await promisify(execFile)(program, args, { cwd }).catch((error) => assert.fail(error.message + error.stdout)))
    .stdout;
const install = (app: string, ...args: string[]) => run(app, 'npm', 'install', '--no-audit', '--no-fund', ...args);
const pinned = (name: string) => `${name}@${devDependencies[name]}`;

function newApp(): string {
  const app = scratchFolder('app');
  writeFileSync(join(app, 'package.json'), '{ "type": "module", "private": true }');
  return app;
}

async function compileAndRun(app: string, source: string): Promise<string> {
  writeFileSync(join(app, 'main.ts'), source);
  const flags = '--strict --module nodenext --target es2023 --types node --skipLibCheck'.split(' ');
  await run(app, resolve('node_modules/.bin/tsc'), ...flags, 'main.ts');
  return run(app, process.execPath, 'main.js');
}

async function assertWorks(app: string): Promise<void> {
  for (const peer of Object.keys(PEERS)) assert.ok(!existsSync(join(app, 'node_modules', peer)), `${peer} is optional`);
  const dev = await startServer(join(app, 'node_modules/.bin/phaselock'), ['dev'], { cwd: app, ready: /Ctrl-C/ });
  assert.equal(await compileAndRun(app, AGENT).finally(() => dev.stop()), 'research function\n');
}

describe('the installed package', function () {
  this.timeout(1_800_000);

  it('works from npm pack, without its peers and with them', async () => {
    const [clone, app] = [scratchFolder('clone'), newApp()];
    await run('.', 'git', 'clone', '--quiet', '.', clone);
    symlinkSync(resolve('node_modules'), join(clone, 'node_modules'));
    await run(clone, 'npm', 'pack', '--pack-destination', app);
    const tarball = readdirSync(app).find((name) => name.endsWith('.tgz'))!;
    // The next test runs the install scripts. This one takes the checkout's build of the native module.
    await install(app, '--ignore-scripts', `./${tarball}`, pinned('@types/node'));
    cpSync(NATIVE, join(app, NATIVE));
    await assertWorks(app);
    await install(app, '--ignore-scripts', ...Object.keys(PEERS).map(pinned));
    assert.equal(await compileAndRun(app, ADAPTERS), 'function\n');
  });

  it('works from a git URL', async () => {
    const app = newApp();
    await install(app, `git+${pathToFileURL(resolve('.')).href}`, pinned('@types/node'));
    await assertWorks(app);
  });
});
