import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { frameOf } from '../../src/cli/top/frame.js';
import { screenOf } from '../../src/cli/top/render.js';
import { parseSamples } from '../../src/cli/top/scrape.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';
import { phaselock, serveHttp } from './support.js';

/** A daemon that has served `fast` calls within 1 ms, and refused `slow` ones within 11 ms. */
function reading(seconds: number, { fast, slow, started = 1 }: { fast: number; slow: number; started?: number }) {
  const [pass, fail] = ['method="S/M",verdict="PASS",reason=""', 'method="S/M",verdict="FAIL",reason="GRANT_SPENT"'];
  const buckets = (labels: string, counts: number[]) =>
    ['0.001', '0.011', '+Inf'].map((le, index) => `rpc_duration_seconds_bucket{le="${le}",${labels}} ${counts[index]}`);
  const lines = [
    `process_start_time_seconds ${started}`,
    `rpc_calls_total{${pass}} ${fast}`,
    `rpc_calls_total{${fail}} ${slow}`,
    ...buckets(pass, [fast, fast, fast]),
    ...buckets(fail, [0, slow, slow]),
  ];
  return { at: seconds * 1000, samples: parseSamples(lines.map((line) => `phaselock_${line}`).join('\n')) };
}

describe('phaselock top', () => {
  const before = reading(0, { fast: 100, slow: 1000 });

  it('takes rates and quantiles from the interval alone, over all endpoints', () => {
    const { methods, refusals } = frameOf([
      { endpoint: 'a', before, now: reading(2, { fast: 190, slow: 1000 }) },
      { endpoint: 'b', before, now: reading(2, { fast: 100, slow: 1010 }) },
      { endpoint: 'c', before, now: 'ECONNREFUSED' },
    ]);
    const [{ rate, refused, p50 = 0, p99 = 0 }] = methods;
    assert.deepEqual([rate, refused, p50.toFixed(6), p99.toFixed(6)], [50, 5, '0.000556', '0.010000']);
    assert.deepEqual(refusals, [{ reason: 'GRANT_SPENT', verdict: 'FAIL', rate: 5, total: 2010 }]);
  });

  it('counts from zero after a restart, and shows no rate at first sight', () => {
    const now = reading(2, { fast: 120, slow: 0, started: 2 });
    assert.equal(frameOf([{ endpoint: 'a', before, now }]).methods[0].rate, 60);
    const [first] = frameOf([{ endpoint: 'a', before: undefined, now }]).methods;
    assert.deepEqual([first.rate, first.p50, first.total], [0, undefined, 120]);
  });

  it('fits any terminal, and says how many rows it left out', () => {
    const frame = frameOf(Array.from({ length: 40 }, (_, n) => ({ endpoint: `host-${n}`, before, now: before })));
    for (const height of [1, 5, 12, 24]) {
      const lines = screenOf(frame, 40, height);
      assert.ok(lines.length <= height && lines.every((line) => line.length < 40));
    }
    assert.match(screenOf(frame, 80, 24).join('\n'), /\.\.\. \d+ more[^]*GRANT_SPENT/);
  });

  it('says why an endpoint is of no use', async () => {
    const other = await serveHttp((request, response) =>
      response.writeHead(request.url === '/metrics' ? 200 : 404).end('hi'),
    );
    const args = ['top', other.url, `${other.url}/nothing`, '--interval', '100ms', '--count', '1'];
    const { code, stdout } = await phaselock(args);
    other.stop();
    assert.equal(code, 1);
    assert.match(stdout, /up=0 cause="it has no Phaselock metrics"\n.*up=0 cause="it answered 404"/);
    assert.match((await phaselock(['top', 'ftp://x'])).stderr, /neither host:port nor an HTTP URL/);
    assert.match((await phaselock(['top', other.url, '--interval', '2'])).stderr, /--interval takes a duration/);
  });
});

describe('the commands with --dev', () => {
  const dev = scratchFolder('dev');
  const start = (...args: string[]) => spawn(process.execPath, [PHASELOCK, ...args], { env: {} });
  let daemon: ReturnType<typeof start>, facts: any;
  before(async () => {
    daemon = start('dev', '--dir', dev);
    facts = await eventually(() => JSON.parse(readFileSync(join(dev, 'dev.json'), 'utf8')));
  });
  after(() => daemon.kill('SIGKILL'));

  it("defaults to dev.json's task, tenant and keys, whatever the variables say", async () => {
    const { stdout, stderr } = await phaselock(['task', 'show', '--dev', dev, '--json'], { PHASELOCK_TENANT: 'other' });
    assert.equal(JSON.parse(stdout.split('\n')[0]).task, facts.task);
    assert.match(stderr, /signatures and chain checked/);
    assert.equal((await phaselock(['task', 'open'], { PHASELOCK_DEV: dev })).code, 0);
    assert.match((await phaselock(['task', 'show', '--dev', dev, '--item', '1'])).stderr, /no item 1; it has none/);
  });

  it('finds all five roles healthy', async () => {
    const findings = JSON.parse((await phaselock(['doctor', '--dev', dev, '--json'])).stdout);
    assert.equal(new Set(findings.map(({ role }: any) => role)).size, 5);
    assert.deepEqual(
      findings.filter(({ status }: any) => status !== 'ok'),
      [],
    );
  });

  it('prints plain lines into a pipe, outlives its daemons, and ends with its reader', async () => {
    const top = start('top', '--dev', dev, '--interval', '100ms');
    const exited = once(top, 'exit');
    let output = '';
    top.stdout.on('data', (chunk) => (output += chunk));
    try {
      await eventually(() => assert.match(output, /role=sidecar[^]*role=broker.*active[^]*role=gateway/));
      await phaselock(['task', 'describe', 'absent', '--dev', dev]);
      await eventually(() => assert.match(output, /DescribeTask .*p99_ms=\d[^]*reason=TASK_UNKNOWN .*total=1/));
      daemon.kill('SIGKILL');
      await eventually(() => assert.match(output, /up=0 cause="ECONNREFUSED"/));
    } finally {
      top.stdout.destroy();
    }
    assert.deepEqual(await exited, [0, null]);
    assert.match(output, /^[ -~\n]+$/);
  });
});
