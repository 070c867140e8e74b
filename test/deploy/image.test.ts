import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, cpSync, existsSync, readFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { connect } from '../../src/client/index.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { ROOT } from './helm.js';
import { buildImage } from './image.js';

const ADDON = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';

describe('the Dockerfile', () => {
  it('builds an image without development packages, whose daemons serve a task as a user that is not root', async function () {
    this.timeout(600_000);
    // Compiling SQLite takes minutes, so the checkout's addon stands in for the install script.
    const image = await buildImage({ npm_config_ignore_scripts: 'true', npm_config_prefer_offline: 'true' });
    cpSync(join(ROOT, ADDON), join(image.workdir, ADDON));
    for (const path of ['src', 'node_modules/typescript', 'node_modules/mocha'])
      assert.ok(!existsSync(join(image.workdir, path)), path);

    const [uid, gid] = image.user.split(':').map(Number);
    assert.ok(uid > 0 && gid > 0);
    const dev = scratchFolder('image-dev');
    chmodSync(dev, 0o777);
    // A Node under root's home is closed to any other user.
    const node = join(image.root, 'usr/local/bin/node');
    cpSync(process.execPath, node);
    const child = spawn(image.entrypoint[0], ['dev', '--dir', dev], {
      cwd: image.workdir,
      env: { ...image.env, PATH: [dirname(node), '/usr/bin'].join(delimiter) },
      stdio: ['ignore', 'ignore', 'inherit'],
      ...(process.getuid() === 0 && { uid, gid }),
    });
    const ended = once(child, 'exit');
    try {
      await eventually(() => JSON.parse(readFileSync(join(dev, 'dev.json'), 'utf8')), 120_000);
      const client = await connect({ dev, env: {} });
      const view = await client
        .task()
        .user('Hello.')
        .finally(() => client.close());
      assert.match(JSON.stringify(view.messages), /Hello\./);
    } finally {
      child.kill('SIGTERM');
    }
    assert.deepEqual(await ended, [0, null]);
  });
});
