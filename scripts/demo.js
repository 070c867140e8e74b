// Installs and builds what is missing, then runs the demo. Its flags are passed on.
import './install.js';
import { spawnSync } from 'node:child_process';

const node = (...args) => spawnSync(process.execPath, args, { stdio: 'inherit' }).status ?? 1;

process.exitCode = node('scripts/build.js') || node('--import=tsx', 'examples/demo/main.ts', ...process.argv.slice(2));
