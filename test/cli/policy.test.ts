import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { readKeyFile } from '../../src/cli/keygen/files.js';
import { KeyRing } from '../../src/core/keys.js';
import { verifyBundle } from '../../src/policy/bundle.js';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

describe('phaselock policy', () => {
  let dir: string;
  let starter: string;
  const run = (line: string) => spawnSync(process.execPath, [MAIN, ...line.split(' ')], { cwd: dir, encoding: 'utf8' });
  const save = (name: string, text: string) => writeFileSync(join(dir, name), text);
  before(() => {
    dir = mkdtempSync(join(tmpdir(), 'phaselock-policy-'));
    starter = run('policy init').stdout.replace('o200k_base', 'utf8_bytes');
    save('mine.yaml', starter);
    assert.equal(run('keygen --dir keys').status, 0);
  });
  after(() => rmSync(dir, { recursive: true }));

  it('checks the starter and signs it into a bundle that the public keys verify, across a rotation', async () => {
    const { stdout } = run('policy check mine.yaml');
    assert.doesNotMatch(stdout, /mine/);
    const kid = run('keygen add policy --dir keys').stdout.trim();
    assert.equal(run(`keygen activate ${kid} --dir keys`).status, 0);
    assert.match(run('keygen list --dir keys').stdout, new RegExp(`${kid} +policy +active`));
    assert.equal(run('policy sign mine.yaml --key keys/policy.keys.json --lifetime 1h --out policy.jws').status, 0);

    const trust = {
      issuer: 'phaselock',
      audience: 'phaselock',
      keys: new KeyRing(await readKeyFile(join(dir, 'keys/trust.json'))),
    };
    const policy = verifyBundle(readFileSync(join(dir, 'policy.jws'), 'utf8'), trust, Date.now());
    assert.ok(stdout.includes(policy.digest));
    assert.deepEqual([policy.keyId, policy.expiresAt - policy.issuedAt], [kid, 3_600_000]);
  });

  it('names the cause of a mistake, and loses no file', () => {
    const cases: [string, RegExp][] = [
      ['sign mine.yaml --key keys/trust.json', /no active private policy key/],
      ['sign mine.yaml --key keys/policy.keys.json --lifetime 90', /--lifetime 90 has no unit/],
      ['sign mine.yaml --key keys/policy.keys.json --out ./mine.yaml', /would be lost/],
      ['explain mine.yaml --phase pai', /did you mean "pay"/],
      ['check absent.yaml', /cannot read absent.yaml/],
    ];
    for (const [line, message] of cases) {
      const { status, stdout, stderr } = run(`policy ${line}`);
      assert.deepEqual([status, stdout], [1, '']);
      assert.match(stderr, message);
    }
    assert.equal(readFileSync(join(dir, 'mine.yaml'), 'utf8'), starter);
  });

  it('fails a diff on request, and only if it widens', () => {
    save('wider.yaml', starter.replace('uses: 20', 'uses: 21'));
    const lines = ['mine.yaml wider.yaml', 'mine.yaml wider.yaml --exit-code', 'wider.yaml mine.yaml --exit-code'];
    assert.deepEqual(
      lines.map((line) => run(`policy diff ${line}`).status),
      [0, 2, 0],
    );
  });

  it('keeps text from a file as text on the terminal', () => {
    save('escapes.yaml', starter.replace('Tell the user what was paid.', '"Tell\\e[2J\\x9b\\u202e\\r them"'));
    for (const line of ['explain escapes.yaml', 'diff mine.yaml escapes.yaml']) {
      const { stdout } = run(`policy ${line}`);
      assert.match(stdout, /Tell\\u/);
      assert.match(stdout, /^[ -~\n]+$/);
    }
  });

  it('lists the operations of an OpenAPI file, and imports one into a policy that checks', () => {
    save('api.yaml', 'openapi: 3.1.0\npaths:\n  /ping:\n    get: {operationId: ping}\n');
    assert.match(run('policy import-openapi api.yaml').stderr, /GET \/ping {2}ping/);
    save('imported.yaml', run('policy import-openapi api.yaml ping --bearer --url https://api.example').stdout);
    assert.match(run('policy check imported.yaml').stdout, /1 tool, 1 operation/);
  });
});
