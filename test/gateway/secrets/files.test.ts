import assert from 'node:assert/strict';
import { mkdir, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { secretsConfig } from '../../../src/gateway/secrets/open.js';
import { scratchFolder } from '../../support/server-process.js';
import { managers, missing, reveal, secretManagerContract, unavailable } from './contract.js';

describe('secrets in files', () => {
  const directory = join(scratchFolder('secrets'), 'mount');
  const open = managers();
  async function put(path: string, content: string | Buffer) {
    await mkdir(dirname(join(directory, path)), { recursive: true });
    await writeFile(join(directory, path), content);
  }

  secretManagerContract({ config: () => ({ directory }), put, putFields: put });

  it('reads a file as editors save it', async () => {
    const manager = await open({ directory });
    for (const content of ['a\nb\n', 'a\r\nb\r\n\r\n', '\uFEFFa\nb']) {
      await put('saved', content);
      assert.equal(await reveal(manager, 'saved'), 'a\nb');
    }
    await put('saved', Buffer.from('key', 'utf16le'));
    await assert.rejects(reveal(manager, 'saved'), missing(/not UTF-8/));
  });

  it('keeps the digits of a number', async () => {
    await put('number', '{"id": 9007199254740993}');
    assert.equal(await reveal(await open({ directory }), 'number', 'id'), '9007199254740993');
  });

  it('follows a Kubernetes mount through an update', async () => {
    await put('..1/key', 'one');
    await put('..2/key', 'two');
    await symlink('..1', join(directory, '..data'));
    await symlink('..data/key', join(directory, 'key'));
    const manager = await open({ directory });
    assert.equal(await reveal(manager, 'key'), 'one');
    await symlink('..2', join(directory, '..data_tmp'));
    await rename(join(directory, '..data_tmp'), join(directory, '..data'));
    await rm(join(directory, '..1'), { recursive: true });
    assert.equal(await reveal(manager, 'key'), 'two');
  });

  it('names what is wrong with a file', async () => {
    await put('../mount-beside/key', 'outside');
    await put('folder/text', 'not json');
    await put('huge', 'x'.repeat(2 ** 20 + 1));
    await symlink('../mount-beside/key', join(directory, 'link'));
    const manager = await open({ directory });
    await assert.rejects(reveal(manager, 'link'), missing(/leads out/));
    await assert.rejects(reveal(manager, 'folder'), missing(/not a file/));
    await assert.rejects(reveal(manager, 'huge'), missing(/larger than/));
    await assert.rejects(reveal(manager, 'folder/text', 'key'), missing(/not JSON/));
    await assert.rejects(manager.read({ path: 'folder/text', version: 2 }), missing(/no version 2/));
  });

  it('treats a missing directory as an outage', async () => {
    const manager = await open({ directory: join(directory, 'unmounted') });
    await assert.rejects(manager.check(), unavailable(/ENOENT/));
    await assert.rejects(reveal(manager, 'key'), unavailable(/ENOENT/));
  });

  it('needs exactly one source, and caches for five seconds by default', () => {
    const vault = { url: 'http://127.0.0.1:1', auth: { method: 'token', tokenFile: 'token' } };
    assert.throws(() => secretsConfig.parse({}), /either directory or vault/);
    assert.throws(() => secretsConfig.parse({ directory, vault }), /either directory or vault/);
    assert.throws(() => secretsConfig.parse({ directory, cache: 5 }), /has no unit/);
    assert.equal(secretsConfig.parse({ directory }).cache, 5000);
  });
});
