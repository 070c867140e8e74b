// Follows deploy/Dockerfile without a container engine: each stage is a folder, and this machine is the base image.
import assert from 'node:assert/strict';
import { exec } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { scratchFolder } from '../support/server-process.js';
import { ROOT } from './helm.js';

const linesOf = (file: string) =>
  readFileSync(join(ROOT, file), 'utf8')
    .split('\n')
    .filter((line) => line && !line.startsWith('#'));

function newStage() {
  const root = scratchFolder('image');
  chmodSync(root, 0o755);
  mkdirSync(join(root, 'usr/local/bin'), { recursive: true });
  return { root, workdir: root, env: {} as Record<string, string>, user: '0:0', entrypoint: [] as string[] };
}

/** `env` is added to this process's environment for each RUN. */
export async function buildImage(env: NodeJS.ProcessEnv) {
  const [ignored, ...admitted] = linesOf('.dockerignore');
  assert.equal(ignored, '*');
  const stages = new Map<string, ReturnType<typeof newStage>>();
  let stage: ReturnType<typeof newStage>;

  function copy(words: string[]): void {
    const from = words[0].startsWith('--from=') && stages.get(words.shift().slice('--from='.length));
    const target = words.pop();
    for (const source of words) {
      assert.ok(from || admitted.includes(`!${source}`), `.dockerignore keeps ${source} out`);
      const destination = join(stage.workdir, target, target.endsWith('/') ? basename(source) : '');
      cpSync(join(from ? from.root : ROOT, source), destination, { recursive: true, verbatimSymlinks: true });
    }
  }
  const steps: Record<string, (rest: string) => unknown> = {
    FROM: (rest) => stages.set(rest.split(' AS ')[1], (stage = newStage())),
    WORKDIR: (path) => mkdirSync((stage.workdir = join(stage.root, path)), { recursive: true }),
    COPY: (rest) => copy(rest.split(' ')),
    RUN: (command) =>
      promisify(exec)(command.replaceAll(' /', ` ${stage.root}/`), {
        cwd: stage.workdir,
        env: { ...process.env, ...env, ...stage.env },
      }),
    ENV: (pair) => Object.assign(stage.env, Object.fromEntries([pair.split(/=(.*)/, 2)])),
    USER: (user) => (stage.user = user),
    ENTRYPOINT: (list) => (stage.entrypoint = JSON.parse(list)),
    CMD: () => {},
  };
  for (const line of linesOf('deploy/Dockerfile')) {
    const [, instruction, rest] = /^(\w+) (.*)$/.exec(line);
    await steps[instruction](rest);
  }
  return stage;
}
