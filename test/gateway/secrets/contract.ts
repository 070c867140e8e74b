import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import type { SecretManager } from '../../../src/gateway/secrets/manager.js';
import { openSecretManager, secretsConfig } from '../../../src/gateway/secrets/open.js';
import { eventually } from '../../support/server-process.js';

export const latest = (path: string, field?: string) => ({ path, field, version: 'latest' as const });
export const missing = (message: RegExp) => ({ reason: 'SECRET_MISSING', retryable: false, message });
export const unavailable = (message: RegExp) => ({ reason: 'SECRET_UNAVAILABLE', retryable: true, message });

export const reveal = async (manager: SecretManager, path: string, field?: string) =>
  (await manager.read(latest(path, field))).value.reveal();

/** Opens managers, without a cache unless asked, and closes them after each test. */
export function managers() {
  const opened: SecretManager[] = [];
  afterEach(() => Promise.all(opened.splice(0).map((manager) => manager.close())));
  return async (config: object, warnings: unknown[] = []) => {
    const log = { warn: (...entry) => void warnings.push(entry) };
    const manager = await openSecretManager(secretsConfig.parse({ cache: 0, ...config }), log);
    opened.push(manager);
    return manager;
  };
}

interface Backend {
  config: () => object;
  put: (path: string, value: string) => Promise<void>;
  putFields: (path: string, json: string) => Promise<void>;
}

/** What every secret manager must do. */
export function secretManagerContract({ config, put, putFields }: Backend) {
  const open = managers();

  it('reads a value that does not print', async () => {
    await put('acme/key', ' pä"ss\nword');
    const manager = await open(config());
    await manager.check();
    const read = await manager.read(latest('acme/key'));
    assert.equal(read.value.reveal(), ' pä"ss\nword');
    assert.doesNotMatch(inspect(read) + JSON.stringify(read), /word/);
  });

  it('picks a field', async () => {
    await putFields('fields', '{"a/b":"one","*":"star","id":4821,"none":null}');
    const manager = await open(config());
    assert.equal(await reveal(manager, 'fields', 'a/b'), 'one');
    assert.equal(await reveal(manager, 'fields', '*'), 'star');
    assert.equal(await reveal(manager, 'fields', 'id'), '4821');
    await assert.rejects(reveal(manager, 'fields', 'none'), missing(/is empty/));
    await assert.rejects(reveal(manager, 'fields', 'constructor'), missing(/no field "constructor"/));
  });

  it('follows a rotation, and names versions apart from their values', async () => {
    const manager = await open(config());
    await put('rotating', 'first');
    const first = await manager.read(latest('rotating'));
    await put('rotating', 'second');
    assert.equal(await reveal(manager, 'rotating'), 'second');
    await eventually(async () => {
      await put('rotating', 'first');
      assert.notEqual((await manager.read(latest('rotating'))).version, first.version);
    });
  });

  it('refuses what is absent or empty', async () => {
    await put('empty', '');
    const manager = await open(config());
    await assert.rejects(reveal(manager, 'absent'), missing(/"absent" does not exist/));
    await assert.rejects(reveal(manager, 'empty'), missing(/is empty/));
  });

  it('takes a path as names and nothing else', async () => {
    await put('plain', 'wrong');
    const manager = await open(config());
    for (const path of ['x/../plain', '/plain', './plain', 'plain/', '', 'x\\plain', 'plain\0', '\ud800']) {
      await assert.rejects(reveal(manager, path), missing(/segment/));
    }
    for (const path of ['plain?version=1', 'plain#', '%70lain', 'x/%2e%2e/plain']) {
      await assert.rejects(reveal(manager, path), missing(/does not exist/));
    }
  });

  it('caches a value for as long as it is told to', async () => {
    const [long, short] = [await open({ ...config(), cache: '1h' }), await open({ ...config(), cache: '50ms' })];
    await assert.rejects(reveal(long, 'cached'), missing(/does not exist/));
    await put('cached', 'old');
    const reads = await Promise.all([
      long.read(latest('cached')),
      long.read(latest('cached')),
      reveal(short, 'cached'),
    ]);
    assert.equal(reads[0], reads[1], 'concurrent callers share one read');
    await put('cached', 'new');
    assert.equal(await reveal(long, 'cached'), 'old');
    await eventually(async () => assert.equal(await reveal(short, 'cached'), 'new'));
  });
}
