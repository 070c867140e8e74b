// Compiles src/ into dist/ and writes the descriptor set that gRPC reflection serves.
import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';

const run = (tool, ...args) => execFileSync(`node_modules/.bin/${tool}`, args, { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
run('tsc');
run('buf', 'build', '--as-file-descriptor-set', '--output', 'dist/descriptors.binpb');
chmodSync('dist/cli/main.js', 0o755);
