// Compiles src/ into dist/ and writes the descriptor set that gRPC reflection serves.
import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';

const run = (tool, ...args) => execFileSync(`node_modules/.bin/${tool}`, args, { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
run('tsc');
// Descriptor sets merge when laid end to end.
const describe = (folder) =>
  execFileSync('node_modules/.bin/buf', ['build', folder, '--as-file-descriptor-set', '--output', '-']);
writeFileSync(
  'dist/descriptors.binpb',
  Buffer.concat(['.', 'scripts/reflection', 'node_modules/grpc-health-check/proto'].map(describe)),
);
chmodSync('dist/cli/main.js', 0o755);
