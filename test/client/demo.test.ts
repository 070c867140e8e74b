import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { requireProgram } from '../support/programs.js';

/** What `npm run demo` runs after its build, which would take dist/ away from other tests for a moment. */
const node = (...args: string[]) => promisify(execFile)(process.execPath, ['--import=tsx', ...args]);

describe('the demo', function () {
  this.timeout(240_000);

  it('holds every claim on the embedded defaults', async () => {
    assert.match((await node('examples/demo/main.ts')).stdout, /\n16 claims held, 0 false/);
  });

  it('holds every claim on Redis, PostgreSQL and Vault, with two of each daemon', async function () {
    for (const program of ['redis-server', 'postgres', 'vault']) await requireProgram(this, program);
    assert.match((await node('examples/demo/main.ts', '--production')).stdout, /\n20 claims held, 0 false/);
  });

  it('exits with 1 if a claim is false', async () => {
    const falseClaim = `import { claim } from '${new URL('../../examples/demo/report.ts', import.meta.url).href}'; claim('planted', false);`;
    const demo = node(`--import=data:text/javascript,${encodeURIComponent(falseClaim)}`, 'examples/demo/main.ts');
    await assert.rejects(demo, { code: 1, stdout: /\[FALSE\] planted.*claims held, 1 false/s });
  });
});
