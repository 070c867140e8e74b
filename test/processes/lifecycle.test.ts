// Real daemons under reloads, rotations and signals.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { FILE_OF, readKeyFile } from '../../src/cli/keygen/files.js';
import { listKeys } from '../../src/cli/keygen/rotation.js';
import { parseHeader } from '../../src/core/jws.js';
import { AuthorityServiceDefinition } from '../../src/gen/phaselock/v1/authority.js';
import { Outcome } from '../../src/gen/phaselock/v1/common.js';
import { GatewayServiceDefinition } from '../../src/gen/phaselock/v1/gateway.js';
import { eventually } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';
import { agentCalls, withDefaults } from '../support/wire.js';
import { drive, eventOf, handleOf, refused } from '../tasks/driver.js';
import { CARD, policyText } from '../tasks/policy.js';
import { startInstallation, type Running } from './installation.js';

/** Daemons look at their files each second. An operator, too, waits between the steps of a rotation. */
const RELOAD_MS = 3000;

const kidOf = (jws: string) => parseHeader(jws.split('.')[0]).kid;

describe('real daemons', () => {
  let running: Running;
  before(async () => (running = await startInstallation()));
  after(() => running?.stop());

  it('[L24] deny an agent at the broker, and a sidecar at the gateway and at itself', async () => {
    const [task] = await running.open();
    const client = async (workload: string, daemons: any, definition: any) =>
      withDefaults(definition, (await running.dial(workload, daemons)).service(definition));
    await refused((await client('agent', running.brokers, AuthorityServiceDefinition)).check(), 'IDENTITY_DENIED');
    await refused((await client('sidecar', running.gateways, GatewayServiceDefinition)).execute(), 'IDENTITY_DENIED');
    const itself = await running.dial('sidecar', running.sidecars);
    await refused(agentCalls((each) => itself.service(each), task.ticket).export(), 'IDENTITY_DENIED', /own identity/);
  });

  it('load a new policy without a restart', async () => {
    const [task] = await running.open();
    const { version } = await running.publish(
      policyText(running.bank.url, (file) => (file.invariants = ['New rules.'])),
    );
    await eventually(async () => assert.equal((await (await running.open())[0].state()).policyVersion, version));
    await task.move();
    assert.match((await task.agent.export()).instructions, /^New rules/);
  });

  it('rotate all six keys under a live task, and refuse the old ones once they are revoked', async function () {
    this.timeout(180_000);
    const dir = running.installation.path('keys');
    const keygen = async (...args: string[]) =>
      (await promisify(execFile)(process.execPath, [PHASELOCK, 'keygen', '--dir', dir, ...args])).stdout.trim();
    const policy = policyText(running.bank.url, (file) => (file.invariants = ['New rules.']));
    const old = await listKeys(dir);
    const [task] = await running.open();
    await task.say(`Use ${CARD}.`);
    await task.move();
    const handles = [handleOf(await task.agent.export(), 'card')];

    const fresh: Record<string, string> = {};
    for (const { purpose } of old) fresh[purpose] = await keygen('add', purpose);
    await sleep(RELOAD_MS);
    for (const kid of Object.values(fresh)) {
      await keygen('activate', kid);
      await task.say('Still here.');
    }
    await running.publish(policy);
    await sleep(RELOAD_MS);
    const reloaded = () =>
      eventually(async () => {
        const [probe] = await running.open();
        await probe.agent.put({ grant: 'otp', value: 'made-up-otp' });
        const { receipt } = await probe.call('confirm', ['otp']);
        assert.deepEqual(
          [kidOf(receipt), kidOf(eventOf(receipt).execution)],
          [fresh['broker-signing'], fresh['gateway-signing']],
        );
        await probe.move();
      });
    await reloaded();

    // Its ticket, handle, context key, sealed value and policy were all made with the old keys.
    await task.agent.invoke({ operation: 'charge', handles });
    assert.equal(running.bank.seen.at(-1)!.bearer, CARD);
    await task.move('research');
    const [{ ticket }, [left]] = [await task.boss.reissueTicket(), await running.open()];

    for (const { kid } of old) await keygen('revoke', kid);
    await eventually(() => refused(task.agent.export(), 'TICKET_INVALID'));
    await reloaded();
    const connection = await running.dial('agent', running.sidecars);
    const renewed = drive(
      { ...task, agent: agentCalls((each) => connection.service(each), ticket) },
      running.orchestrator,
    );
    assert.equal((await renewed.texts()).length, 7);
    await renewed.call('get_invoice');
    await eventually(() => refused(renewed.agent.invoke({ operation: 'get_audit', handles }), 'HANDLE_UNKNOWN'));
    await left.move();
  });

  it('[H3] refuse to start with a short pepper, or with the key that signs policies', async () => {
    const [broker] = running.brokers;
    const read = (purpose: 'pepper' | 'policy') => readKeyFile(running.installation.path('keys', FILE_OF[purpose]));
    const own = await read('pepper');
    const short = own.map((key) => (key.purpose === 'pepper' ? { ...key, k: key.k!.slice(0, 42) } : key));
    for (const [keys, message] of [
      [short, /at least 256 bits/],
      [[...own, ...(await read('policy'))], /private policy key/],
    ] as const) {
      const file = running.installation.path('bad.keys.json');
      writeFileSync(file, JSON.stringify({ keys }));
      const flags = ['--config', broker.configFile, '--set', `keys=${file}`];
      await assert.rejects(promisify(execFile)(process.execPath, [PHASELOCK, 'broker', ...flags]), { stderr: message });
    }
  });

  for (const role of ['sidecars', 'brokers', 'gateways'] as const) {
    it(`finish a call that is in flight when SIGTERM reaches the ${role}, and exit 0`, async () => {
      const [daemon] = running[role];
      const [task] = await eventually(() => running.open());
      await eventually(() => task.agent.export());
      const arrival = running.bank.hold();
      const invoke = () => task.call('get_invoice', ['read'], { callId: 'c1' });
      const [calls, call] = [running.bank.seen.length, invoke()];
      const response = await arrival;
      const exit = daemon.kill('SIGTERM');
      await eventually(async () => assert.equal((await fetch(`${daemon.adminUrl}/readyz`)).status, 503));
      response.end('{"paid":true}');
      const answer = await call.catch((error) => error);
      assert.equal(await exit, 0);
      await daemon.start();
      // The only broker has recorded the outcome, but takes no new request to append it. A repeat does that.
      if (role === 'brokers') assert.equal(answer.reason, 'BROKER_UNAVAILABLE');
      const { outcome, reply } = role === 'brokers' ? await eventually(invoke) : answer;
      assert.deepEqual(
        [running.bank.seen.length - calls, (await task.events('call.finished'))[0].outcome],
        [1, 'SUCCEEDED'],
      );
      assert.deepEqual([outcome, reply.body], [Outcome.SUCCEEDED, '{"paid":true}']);
    });
  }
});
