import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

const built = (name: string) => new URL(`../../dist/core/${name}.js`, import.meta.url).href;

// Garbage of changing size moves each collection to another point of the work.
const SCRIPT = `
  import { generateKey } from '${built('key-generation')}';
  import { KeyRing } from '${built('keys')}';
  import { sealer } from '${built('seal')}';
  const [keys, garbage] = [new KeyRing([generateKey('seal')]), []];
  for (let round = 0; round < 40_000; round++) {
    garbage[round % 50] = new Array(round % 97).fill(0);
    if (round % 2) sealer(keys, 'session')('value');
    else generateKey('seal');
  }
  console.log('finished');`;

describe('making keys while garbage is collected', () => {
  it('does not deadlock the process', async function () {
    this.timeout(120_000);
    const args = ['--max-semi-space-size=1', '--input-type=module', '--eval', SCRIPT];
    const { stdout } = await promisify(execFile)(process.execPath, args, { timeout: 100_000, killSignal: 'SIGKILL' });
    assert.equal(stdout, 'finished\n');
  });
});
