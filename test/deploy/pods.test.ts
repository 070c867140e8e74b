import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { Installation } from '../../src/cli/dev/installation.js';
import { activateKey, addKey } from '../../src/cli/keygen/rotation.js';
import { connect, connectOrchestrator } from '../../src/client/index.js';
import { parseYaml } from '../../src/core/yaml-file.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { freePort } from '../support/ports.js';
import { startPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { startRedis } from '../support/redis.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { find, injectByTemplate, render, ROOT, sampleAgent } from './helm.js';
import { Kubelet } from './kubelet.js';

const DOMAIN = 'spiffe://dev.phaselock';
const IBAN = 'DE89370400440532013000';
const read = (...path: string[]) => readFileSync(join(...path), 'utf8');
const secret = (name: string, data: object, namespace = 'phaselock') => ({
  kind: 'Secret',
  metadata: { name, namespace },
  data,
});

describe("the chart's pods, run as processes", function () {
  this.timeout(300_000);
  const closers: (() => unknown)[] = [];
  const payments: unknown[] = [];
  const tool = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    if (body) payments.push([request.headers.authorization, JSON.parse(body).iban]);
    response.setHeader('content-type', 'application/json').end(JSON.stringify(body ? {} : { iban: IBAN }));
  });

  before(async function () {
    await requireProgram(this, 'helm');
    await once(tool.listen(0, '127.0.0.1'), 'listening');
  });
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  after(() => tool.close().closeAllConnections());

  async function install(sample: string, overrides: any, secrets: object[] = []) {
    const files = await Installation.create(scratchFolder('chart'));
    const values = {
      image: { repository: 'phaselock' },
      trustDomain: 'dev.phaselock',
      orchestrators: [{ id: `${DOMAIN}/orchestrator`, tenants: ['*'] }],
      ...overrides,
    };
    const kubelet = new Kubelet([], files.authority);
    closers.push(() => kubelet.stop());

    /** As `helm upgrade` with the present keys and this policy. */
    async function upgrade(edit = (policy: string) => policy) {
      const policy = read(ROOT, 'templates/policy.yaml').replace('8089', String((tool.address() as any).port));
      await files.publish(await compilePolicy(parseYaml(edit(policy), 'policy.yaml')));
      const objects = await render(sample, values, {
        trust: { keys: read(files.path('keys/trust.json')) },
        policy: { existingConfigMap: '', bundle: read(files.path('policy.jws')) },
      });
      const keys = (role: string) =>
        secret(`phaselock-${role}-keys`, { [`${role}.keys.json`]: read(files.path(`keys/${role}.keys.json`)) });
      const tools = secret('phaselock-tools', { 'payments-key': 'made-up-key' });
      kubelet.update([...objects, keys('broker'), keys('gateway'), tools, ...secrets]);
      return objects;
    }
    const objects = await upgrade();
    const schedule = (template: object) => kubelet.schedule(template, 'phaselock');
    const serverPods = ['gateway', 'broker'].map((role) =>
      schedule(find(objects, 'Deployment', `phaselock-${role}`).spec.template),
    );

    async function startAgent(namespace: string) {
      // These pods share one 127.0.0.1.
      const port = await freePort(2);
      const own = { ...values, sidecar: { ...values.sidecar, port, adminPort: port + 1 } };
      const { template } = sampleAgent('agent-deployment.yaml')[1].spec;
      const pod = kubelet.schedule(await injectByTemplate(template, own), namespace);
      const sidecar = await kubelet.start(pod, pod.spec.initContainers[0]);
      const client = await connect({ env: (await kubelet.prepare(pod, pod.spec.containers[0])).env, waitMs: 0 });
      closers.push(() => client.close());
      const id = `${DOMAIN}/ns/${namespace}/sa/invoice-agent`;
      return { sidecar, client, id };
    }
    const orchestrator = await connectOrchestrator({
      address: kubelet.resolve('phaselock-broker.phaselock.svc.cluster.local:7610'),
      serverId: `${DOMAIN}/ns/phaselock/sa/phaselock-broker`,
      identity: files.identity('orchestrator'),
      tenant: 'acme',
      env: {},
      waitMs: 0,
    });
    closers.push(() => orchestrator.close());

    return {
      files,
      upgrade,
      startAgent,
      startServers: () => Promise.all(serverPods.map((pod) => kubelet.start(pod))),
      async runJobs(kind: string) {
        const jobs = objects.filter((object) => object.kind === kind);
        assert.equal(jobs.length, 2);
        for (const { spec } of jobs) {
          const { code, output } = await (
            await kubelet.start(schedule((spec.jobTemplate?.spec ?? spec).template))
          ).ended;
          assert.equal(code, 0, output);
        }
      },
      async openTask({ client, id }: Awaited<ReturnType<typeof startAgent>>) {
        const { task, ticket } = await orchestrator.openTask({ principal: 'tester', agent: id });
        const approve = async (toPhase: string) =>
          (await orchestrator.issueTransition({ task: task.task, toPhase })).token;
        return { task: client.task(ticket), approve };
      },
    };
  }

  async function payInvoice({ task, approve }: any) {
    await task.user('Pay invoice 1.');
    await task.call('get_invoice', { id: '1' });
    await task.apply(await approve('pay'), { summary: 'It is for 12 EUR.' });
    assert.ok(!JSON.stringify(await task.view()).includes(IBAN));
    await task.call('create_payment', { invoice: '1', amount: 12 });
    await task.close();
    assert.deepEqual(payments.splice(0), [['Bearer made-up-key', IBAN]]);
  }

  it('completes a task on the trial values, takes new keys and a new policy while running, and exits with 0', async () => {
    const release = await install('trial', { agents: { 'globex-agents': { tenants: ['globex'] } } });
    // The sidecar starts, and stays live, without a broker.
    const agent = await release.startAgent('acme-agents');
    assert.ok(await agent.sidecar.probe(agent.sidecar.container.livenessProbe));
    const servers = await release.startServers();
    for (const { probe, container } of servers) assert.ok(await probe(container.readinessProbe));
    await payInvoice(await release.openTask(agent));
    const [, broker] = servers;
    await broker.exec('doctor', 'broker');

    const stranger = await release.openTask(await release.startAgent('globex-agents'));
    await assert.rejects(stranger.task.view(), /may not act for tenant "acme"/);

    const keys = release.files.path('keys');
    await activateKey(keys, (await addKey(keys, 'policy')).kid);
    await release.upgrade((policy) => policy.replace('Look up the invoice', 'Find the bill'));
    await eventually(async () => {
      const { task } = await release.openTask(agent);
      assert.match(JSON.stringify(await task.view()), /Find the bill/);
    });

    for (const { child, ended } of [agent.sidecar, ...servers]) {
      child.kill('SIGTERM');
      assert.equal((await ended).code, 0);
    }
    assert.match(await broker.exec('restore', 'broker', '--yes'), /"tenant":"acme"/);
  });

  it('migrates, completes a task and runs retention on PostgreSQL and Redis, each under its own role', async function () {
    for (const program of ['postgres', 'redis-server']) await requireProgram(this, program);
    const [postgres, redis] = await Promise.all([startPostgres({ tls: true }), startRedis({ tls: true })]);
    closers.push(() => Promise.all([postgres.stop(), redis.stop()]));
    await postgres.sql(read(ROOT, 'deploy/postgres-roles.sql'));
    const { passwordFile, caFile } = redis.config;
    const secrets = [
      secret('phaselock-redis', { password: read(passwordFile), 'ca.crt': read(caFile) }, 'acme-agents'),
    ];
    for (const role of ['owner', 'broker', 'gateway', 'retention']) {
      await postgres.sql(`ALTER ROLE phaselock_${role} PASSWORD 'for-${role}'`);
      secrets.push(secret(`phaselock-${role}-postgres`, { password: `for-${role}`, 'ca.crt': read(postgres.caFile) }));
    }
    const at = (role: string) => ({ url: `postgres://phaselock_${role}@127.0.0.1:${postgres.port}/postgres` });
    const overrides = {
      broker: { postgres: at('broker') },
      gateway: { postgres: at('gateway'), secrets: { vault: null, existingSecret: 'phaselock-tools' } },
      sidecar: { redis: { url: redis.url, secret: 'phaselock-redis' } },
    };
    const release = await install('production', overrides, secrets);

    await release.runJobs('Job');
    await release.startServers();
    const opened = await release.openTask(await release.startAgent('acme-agents'));
    await opened.task.user('Hello.');
    assert.notDeepEqual(await redis.command('KEYS', 'phaselock:acme-agents:*'), []);
    await payInvoice(opened);
    await release.runJobs('CronJob');
  });
});
