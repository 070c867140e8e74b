// Every check, in one command. A failed check counts as a failed test, and the rest still run.
import './install.js';
import { spawnSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const scratch = mkdtempSync(join(tmpdir(), 'phaselock-test-'));
const countsFile = join(scratch, 'counts.json');
const run = (command, ...args) => spawnSync(command, args, { stdio: 'inherit' }).status === 0;
const tool = (name, ...args) => run(join('node_modules/.bin', name), ...args);

const CHECKS = {
  format: () => tool('prettier', '--check', '--log-level', 'warn', '.'),
  lint: () => run('npm', 'run', '-s', 'lint'),
  types: () => run('npm', 'run', '-s', 'typecheck'),
  'buf lint': () => tool('buf', 'lint'),
  'src/gen is current (npm run generate)': () =>
    tool('buf', 'generate', '--output', scratch) && run('diff', '-rq', 'src/gen', join(scratch, 'src/gen')),
  build: () => run('npm', 'run', '-s', 'build'),
};

const failedChecks = Object.keys(CHECKS).filter((name) => {
  console.log(`> ${name}`);
  return !CHECKS[name]();
});

const reporter = ['--reporter', './scripts/counting-reporter.cjs', '--reporter-option', `counts=${countsFile}`];
const strict = process.env.CI === 'true' ? ['--forbid-pending'] : [];
const mochaPassed = tool('mocha', '--forbid-only', ...strict, ...reporter, 'test/**/*.test.ts');
const { passes = 0, failures = 0, pending = 0 } = existsSync(countsFile) ? JSON.parse(readFileSync(countsFile)) : {};
if (!mochaPassed && failures === 0) failedChecks.push('mocha');
rmSync(scratch, { recursive: true });

for (const name of failedChecks) console.log(`failed: ${name}`);
const failed = failures + failedChecks.length;
console.log(`${passes} passed, ${failed} failed, ${pending} skipped`);
process.exitCode = failed > 0 ? 1 : 0;
