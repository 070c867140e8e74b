// Installs the dependencies unless they are current, so that one command works on a fresh clone. Scripts run it first.
import { execFileSync } from 'node:child_process';
import { existsSync, lstatSync, readFileSync } from 'node:fs';

const packagesIn = (lockFile) => JSON.parse(readFileSync(lockFile, 'utf8')).packages;

function isCurrent() {
  // A linked folder is someone else's to keep up.
  if (lstatSync('node_modules', { throwIfNoEntry: false })?.isSymbolicLink()) return true;
  // npm writes this record last, so an interrupted install has none.
  if (!existsSync('node_modules/.package-lock.json')) return false;
  const installed = packagesIn('node_modules/.package-lock.json');
  return Object.entries(packagesIn('package-lock.json')).every(([path, { version, optional, devOptional }]) =>
    path in installed ? installed[path].version === version : path === '' || optional || devOptional,
  );
}

if (!isCurrent()) execFileSync('npm', ['ci', '--include=dev', '--no-audit', '--no-fund'], { stdio: 'inherit' });
