import assert from 'node:assert/strict';
import { chmod, mkdtemp, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { generateKeyFiles, PURPOSES, readKeyFile, type KeyFiles } from '../../src/cli/keygen/files.js';
import { activateKey, addKey, listKeys, revokeKey } from '../../src/cli/keygen/rotation.js';
import { publicKeys } from '../../src/core/key-generation.js';
import { KeyRing } from '../../src/core/keys.js';
import { sealer, unseal } from '../../src/core/seal.js';

const ring = async (path: string) => new KeyRing(await readKeyFile(path));
const modeOf = async (path: string) => (await stat(path)).mode & 0o777;

describe('keygen', () => {
  let dir: string;
  let files: KeyFiles;
  beforeEach(async () => {
    dir = await mkdtemp(join(tmpdir(), 'phaselock-keys-'));
    files = await generateKeyFiles(dir);
  });
  afterEach(() => rm(dir, { recursive: true }));

  async function assertTrustInStep() {
    const byId = (keys: any[]) => Object.fromEntries(keys.map((key) => [key.kid, key]));
    assert.deepEqual(byId(await readKeyFile(files.trust)), byId(publicKeys(await listKeys(dir))));
  }

  it('gives each holder its own keys, and everyone only public ones', async () => {
    const holders = [files.policy, files.broker, files.gateway];
    const purposes = await Promise.all(
      holders.map(async (path) => (await readKeyFile(path)).map((key) => key.purpose)),
    );
    assert.deepEqual(purposes, [['policy'], ['broker-signing', 'pepper', 'wrap'], ['gateway-signing', 'seal']]);
    for (const path of holders) assert.equal(await modeOf(path), 0o600);
    assert.doesNotMatch(await readFile(files.trust, 'utf8'), /"[dk]":/);
    await assertTrustInStep();
  });

  it('never overwrites, and leaves no half of a new set', async () => {
    await rm(files.policy);
    const before = await readFile(files.broker);
    await assert.rejects(generateKeyFiles(dir), /broker.keys.json exists/);
    assert.deepEqual(await readdir(dir), ['broker.keys.json', 'gateway.keys.json', 'trust.json']);
    assert.deepEqual(await readFile(files.broker), before);
  });

  for (const purpose of PURPOSES) {
    it(`rotates the ${purpose} key with one active key at every step`, async () => {
      const statuses = async () => {
        await assertTrustInStep();
        return (await listKeys(dir)).filter((key) => key.purpose === purpose).map((key) => key.status);
      };
      const old = new KeyRing(await listKeys(dir)).active(purpose).id;
      const { kid } = await addKey(dir, purpose);
      assert.deepEqual(await statuses(), ['active', 'standby']);
      await assert.rejects(revokeKey(dir, old), /is active/);
      await activateKey(dir, kid);
      assert.deepEqual(await statuses(), ['standby', 'active']);
      await revokeKey(dir, old);
      await assert.rejects(activateKey(dir, old), /is revoked/);
      assert.deepEqual(await statuses(), ['revoked', 'active']);
      assert.equal((await readdir(dir)).length, 4);
    });
  }

  it('lets daemons one step apart understand each other', async () => {
    const load = async () => ({ sidecar: await ring(files.trust), gateway: await ring(files.gateway) });
    const steps = [await load()];
    const { kid } = await addKey(dir, 'seal');
    steps.push(await load());
    await activateKey(dir, kid);
    steps.push(await load());
    for (const [sealing, opening] of [
      [0, 1],
      [1, 0],
      [1, 2],
      [2, 1],
      [0, 2],
    ] as const) {
      const sealed = sealer(steps[sealing]!.sidecar, 'session')('value');
      assert.equal(unseal(steps[opening]!.gateway, 'session', sealed).reveal(), 'value');
    }
  });

  it('keeps public keys whose private file is elsewhere, and the modes that an operator set', async () => {
    await rm(files.policy);
    await chmod(files.gateway, 0o640);
    await addKey(dir, 'seal');
    assert.equal((await ring(files.trust)).accepted('policy').length, 1);
    assert.equal(await modeOf(files.gateway), 0o640);
  });

  it('mends a trust file that a crash left behind', async () => {
    const stale = await readFile(files.trust);
    const { kid } = await addKey(dir, 'policy');
    await writeFile(files.trust, stale);
    await activateKey(dir, kid);
    await assertTrustInStep();
  });

  it('loses no key when several are added at once', async () => {
    const results = await Promise.allSettled(Array.from({ length: 8 }, () => addKey(dir, 'wrap')));
    const added = results.flatMap((result) => (result.status === 'fulfilled' ? result.value.kid : []));
    const standby = (await listKeys(dir)).filter((key) => key.status === 'standby').map((key) => key.kid);
    assert.ok(added.length > 0);
    assert.deepEqual(standby.toSorted(), added.toSorted());
  });

  it('refuses unknown names and damaged files, and quotes no key', async () => {
    await assert.rejects(addKey(dir, 'peper'), /did you mean "pepper"/);
    await assert.rejects(activateKey(dir, 'nothing'), /no private key "nothing"/);
    await writeFile(files.broker, (await readFile(files.broker, 'utf8')).replace('"d": "', '"d": '));
    await assert.rejects(addKey(dir, 'wrap'), {
      message: `${files.broker}: not a key set as "phaselock keygen" writes it`,
    });
  });
});
