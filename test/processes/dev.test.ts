import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';
import { requireProgram } from '../support/programs.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';

describe('phaselock dev', () => {
  it('writes a dev.json with which grpcurl can drive its task, and exits 0 on SIGTERM', async function () {
    const grpcurl = await requireProgram(this, 'grpcurl');
    const cwd = scratchFolder('dev');
    const file = join(cwd, 'my dir', 'dev.json');
    const child = spawn(process.execPath, [PHASELOCK, 'dev', '--dir', 'my dir'], { cwd, stdio: 'ignore' });
    const exit = once(child, 'exit');
    try {
      const dev = await eventually(() => JSON.parse(readFileSync(file, 'utf8')));
      for (const { cert, key } of [dev.ca, dev.agent, dev.orchestrator]) {
        for (const path of [cert, key]) assert.ok(isAbsolute(path) && existsSync(path));
      }
      const call = async ({ cert, key }: any, address: string, method: string, request: object) => {
        const flags = ['-cacert', dev.ca.cert, '-cert', cert, '-key', key, '-H', `phaselock-ticket: ${dev.ticket}`];
        const args = [...flags, '-d', JSON.stringify(request), address, `phaselock.v1.${method}`];
        return JSON.parse((await promisify(execFile)(grpcurl, args)).stdout);
      };
      const agent = (method: string, request = {}) => call(dev.agent, dev.sidecar, method, request);
      await agent('ContextService/Append', { entries: [{ user: { text: 'Pay invoice 7.' } }] });
      const edge = { tenant: dev.tenant, task: dev.task, toPhase: 'pay' };
      const { token } = await call(dev.orchestrator, dev.broker, 'OrchestratorService/IssueTransition', edge);
      await agent('PhaseTransitionService/Apply', { token });
      const { phase, messages } = await agent('LaneExportService/Export');
      assert.deepEqual([phase, messages[0].text], ['pay', 'Pay invoice 7.']);
      await assert.rejects(agent('SecretBrokerService/Mint', { grant: 'read-invoices' }), {
        stderr: /NotFound[^]*GRANT_UNKNOWN/,
      });
      assert.match(await (await fetch(dev.metrics)).text(), /^phaselock_/m);
    } finally {
      child.kill('SIGTERM');
    }
    assert.deepEqual([await exit, existsSync(file)], [[0, null], false]);
  });
});
