import assert from 'node:assert/strict';
import { requireProgram } from '../support/programs.js';
import { eventually } from '../support/server-process.js';
import { startCluster, type Cluster } from './cluster.js';
import { CRDS } from './crds.js';
import { CHART, injectByTemplate, objectsIn, sampleAgent, SAMPLES, sampleValues, valueFlags } from './helm.js';

const AGENTS = 'acme-agents';
const AGENT_FILES = ['agent-deployment.yaml', 'agent-job.yaml'];
const names = (entries: { name: string }[]) => entries.map(({ name }) => name);
const podOf = ({ metadata, spec }: any) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { ...metadata, name: 'pod' },
  spec,
});

/** The sample Job's pod, after `change`. */
function agentPod(change: (spec: any, labels: any) => unknown = () => {}) {
  const pod = podOf(sampleAgent('agent-job.yaml')[1].spec.template);
  change(pod.spec, pod.metadata.labels);
  return pod;
}

const crowdedPod = () =>
  agentPod((spec) => {
    const [{ image, securityContext }] = spec.containers;
    spec.initContainers = [{ name: 'fetch', image, securityContext }];
    spec.containers[0].env.push({ name: 'PHASELOCK_HINT', value: 'mine' });
    spec.containers.unshift({ name: 'logs', image, securityContext });
    spec.imagePullSecrets = [{ name: 'mine' }];
    spec.terminationGracePeriodSeconds = 100;
  });

describe('the chart on a real API server', function () {
  this.timeout(300_000);
  let cluster: Cluster;

  before(async function () {
    for (const program of ['helm', 'etcd', 'kube-apiserver']) await requireProgram(this, program);
    cluster = await startCluster();
    for (const crd of CRDS) await cluster.create(crd);
    const labels = {
      'pod-security.kubernetes.io/enforce': 'restricted',
      'pod-security.kubernetes.io/warn': 'restricted',
    };
    for (const name of ['phaselock', AGENTS, 'globex-agents', 'unlisted']) {
      await cluster.create({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
      await cluster.create({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default' } }, name);
      for (const file of AGENT_FILES) await cluster.create(sampleAgent(file)[0], name);
    }
    for (const { spec } of CRDS)
      await eventually(() => cluster.list(`${spec.group}/${spec.versions[0].name}`, spec.names.kind));
  });
  after(() => cluster?.stop());

  // A hook's Job would never finish here.
  const release = (verb: string, ...layers: (string | object)[]) =>
    cluster.helm(verb, 'phaselock', CHART, '--namespace', 'phaselock', '--no-hooks', ...valueFlags(...layers));
  const uninstall = () => cluster.helm('uninstall', 'phaselock', '--namespace', 'phaselock');
  const podTemplates = async () =>
    (await cluster.list('apps/v1', 'Deployment', 'phaselock')).map(({ spec }) => spec.template);
  /** The API server takes a moment to use a new admission policy. */
  const sidecarBecomes = (image: string) =>
    eventually(async () => assert.equal((await cluster.admit(agentPod(), AGENTS)).spec.initContainers[0].image, image));

  for (const sample of SAMPLES) {
    it(`installs and upgrades the ${sample} values, and all their pods pass restricted admission`, async () => {
      const values = sampleValues(sample);
      await release('install', sample);
      await release('upgrade', sample, { image: { tag: sample } });
      const templates = await podTemplates();
      assert.deepEqual(
        templates.map(({ spec }) => spec.containers[0].image),
        [`phaselock:${sample}`, `phaselock:${sample}`],
      );
      const hooks = objectsIn(await cluster.helm('get', 'hooks', 'phaselock', '--namespace', 'phaselock'));
      for (const hook of hooks) await cluster.admit(hook, 'phaselock');
      for (const { spec } of await cluster.list('batch/v1', 'CronJob')) templates.push(spec.jobTemplate.spec.template);
      for (const template of templates) await cluster.admit(podOf(template), 'phaselock');

      const injects = values.injection?.enabled !== false;
      if (injects) await sidecarBecomes(`phaselock:${sample}`);
      else await eventually(() => assert.rejects(cluster.admit(agentPod(), AGENTS), /has no native sidecar/));
      for (const file of AGENT_FILES) {
        const [, workload, ...others] = sampleAgent(file);
        for (const object of [workload, ...others]) await cluster.admit(object, AGENTS);
        const pod = podOf(workload.spec.template);
        const { spec } = await cluster.admit(injects ? pod : await injectByTemplate(pod, values), AGENTS);
        assert.deepEqual(names(spec.initContainers), ['phaselock-sidecar']);
      }
      await uninstall();
    });
  }

  it('leaves the SQLite volumes when it is uninstalled', async () => {
    await release('install', 'trial');
    await uninstall();
    const claims = await cluster.list('v1', 'PersistentVolumeClaim', 'phaselock');
    assert.deepEqual(
      claims.map(({ metadata }) => [metadata.name, metadata.deletionTimestamp]),
      [
        ['phaselock-broker', undefined],
        ['phaselock-gateway', undefined],
      ],
    );
  });

  describe('once it has gone from the trial values to the production ones', () => {
    before(async () => {
      await release('install', 'trial');
      await release('upgrade', 'production');
      await eventually(async () => {
        const { spec } = await cluster.admit(agentPod(), AGENTS);
        assert.equal(spec.initContainers[0].image, 'phaselock:0.1.0');
        assert.ok(names(spec.volumes).includes('phaselock-sidecar-redis'));
      });
    });

    it("adds the sidecar, keeps what the pod has, and gives the agent only the client's settings", async () => {
      const { spec } = await cluster.admit(crowdedPod(), AGENTS);
      const [logs, agent] = spec.containers;
      assert.deepEqual(names(spec.initContainers), ['fetch', 'phaselock-sidecar']);
      assert.equal(spec.initContainers[1].restartPolicy, 'Always');
      assert.deepEqual(names(spec.imagePullSecrets), ['mine', 'registry']);
      assert.equal(spec.volumes[0].name, 'tmp');
      assert.equal(spec.terminationGracePeriodSeconds, 135);
      assert.deepEqual([logs.env, logs.volumeMounts], [undefined, undefined]);
      assert.deepEqual(names(agent.volumeMounts), ['tmp', 'phaselock-spiffe']);
      assert.deepEqual(agent.env.slice(0, 2), crowdedPod().spec.containers[1].env);
      assert.deepEqual(names(agent.env.slice(2)), [
        'PHASELOCK_POD_NAMESPACE',
        'PHASELOCK_POD_ACCOUNT',
        'PHASELOCK_SIDECAR',
        'PHASELOCK_SIDECAR_ID',
        'SPIFFE_ENDPOINT_SOCKET',
      ]);
    });

    it('makes the same pod as the named template, and leaves a pod that has been through that alone', async () => {
      const bare = agentPod((spec) => {
        for (const field of ['env', 'volumeMounts']) delete spec.containers[0][field];
        delete spec.volumes;
      });
      for (const pod of [bare, crowdedPod()]) {
        const templated = await injectByTemplate(pod, sampleValues('production'));
        assert.deepEqual((await cluster.admit(templated, AGENTS)).spec, (await cluster.admit(pod, AGENTS)).spec);
      }
    });

    it('leaves alone a pod without the label, and a namespace that is not listed', async () => {
      const unlabelled = agentPod((_, labels) => delete labels['phaselock/agent']);
      assert.equal((await cluster.admit(unlabelled, AGENTS)).spec.initContainers, undefined);
      assert.equal((await cluster.admit(agentPod(), 'unlisted')).spec.initContainers, undefined);
    });

    const redis = { name: 'phaselock-redis' };
    const REFUSED: [string, Parameters<typeof agentPod>[0], RegExp][] = [
      ['a label that names no container', (_, labels) => (labels['phaselock/agent'] = 'true'), /must name the agent's/],
      ['a shared process namespace', (spec) => (spec.shareProcessNamespace = true), /would expose the sidecar/],
      [
        "a mount of the sidecar's data",
        (spec) => spec.containers[0].volumeMounts.push({ name: 'phaselock-sidecar-data', mountPath: '/data' }),
        /only the sidecar may mount/,
      ],
      [
        'the Redis Secret as variables',
        (spec) => (spec.containers[0].envFrom = [{ secretRef: redis }]),
        /may use the Secret/,
      ],
      [
        'the Redis Secret as a volume',
        (spec) => spec.volumes.push({ name: 'copy', projected: { sources: [{ secret: redis }] } }),
        /may use the Secret/,
      ],
    ];
    for (const [what, change, message] of REFUSED) {
      it(`refuses an agent's pod with ${what}`, () =>
        eventually(() => assert.rejects(cluster.admit(agentPod(change), AGENTS), message), 20_000));
    }

    it('holds a pod that is labelled later to the same rules, and lets a label be taken off', async () => {
      const create = (name: string, pod: any) =>
        cluster.create({ ...pod, metadata: { ...pod.metadata, name } }, AGENTS);
      const relabel = (pod: any, labels: object) =>
        cluster.call('PUT', `/api/v1/namespaces/${AGENTS}/pods/${pod.metadata.name}?dryRun=All`, {
          ...pod,
          metadata: { ...pod.metadata, labels },
        });
      const plain = await create(
        'plain',
        agentPod((_, labels) => delete labels['phaselock/agent']),
      );
      await assert.rejects(relabel(plain, agentPod().metadata.labels), /has no native sidecar/);
      const agent = await create('agent', agentPod());
      await assert.rejects(relabel(agent, { 'phaselock/agent': 'phaselock-sidecar' }), /must name the agent's/);
      await relabel(agent, { ...agent.metadata.labels, team: 'payments' });
      await relabel(agent, {});
    });

    it('idles one pod of each daemon for maintenance, and comes back', async () => {
      const deployments = () => cluster.list('apps/v1', 'Deployment', 'phaselock');
      await release('upgrade', 'production', { maintenance: true });
      for (const { spec } of await deployments()) {
        const [{ command, livenessProbe }] = spec.template.spec.containers;
        assert.deepEqual(
          [spec.replicas, spec.strategy.type, command[0], livenessProbe],
          [1, 'Recreate', 'sleep', undefined],
        );
      }
      assert.deepEqual(await cluster.list('autoscaling/v2', 'HorizontalPodAutoscaler'), []);
      assert.ok((await cluster.list('batch/v1', 'CronJob')).every(({ spec }) => spec.suspend));
      await release('upgrade', 'production');
      for (const { spec } of await deployments()) assert.equal(spec.template.spec.containers[0].command, undefined);
    });

    it('delivers new public keys and a new policy without touching a pod, and restarts for a new setting', async () => {
      const keys = JSON.stringify({ keys: [{ kid: 'next' }] });
      const publish = (bundle: string, more = {}) =>
        release('upgrade', 'production', { policy: { existingConfigMap: '', bundle } }, more);
      await publish('a.b.c');
      const before = await podTemplates();
      await publish('d.e.f', { trust: { keys } });
      assert.deepEqual(await podTemplates(), before);
      const data = (await cluster.list('v1', 'ConfigMap')).map((configMap) => configMap.data ?? {});
      assert.deepEqual(
        data.flatMap((files) => files['trust.json'] ?? []),
        Array(6).fill(keys),
      );
      assert.deepEqual(
        data.flatMap((files) => files['policy.jws'] ?? []),
        ['d.e.f'],
      );

      await publish('d.e.f', { broker: { tenantLimits: { concurrentRequests: 8 } } });
      const [broker, gateway] = await podTemplates();
      assert.notDeepEqual(broker, before[0]);
      assert.deepEqual(gateway, before[1]);
    });
  });
});
