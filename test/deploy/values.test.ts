import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { tenantLimits } from '../../src/broker/admission.js';
import { daemon as broker } from '../../src/cli/daemons/broker.js';
import { daemon as gateway } from '../../src/cli/daemons/gateway.js';
import { daemon as sidecar } from '../../src/cli/daemons/sidecar.js';
import { rpcLimits } from '../../src/rpc/limits.js';
import { requireProgram } from '../support/programs.js';
import {
  CHART,
  find,
  helm,
  injectByTemplate,
  render,
  ROOT,
  sampleAgent,
  SAMPLES,
  sampleValues,
  valueFlags,
} from './helm.js';
import { identitiesOf } from './spire.js';

const DOMAIN = 'spiffe://phaselock.test';
const orchestrator = (id: string) => ({ orchestrators: [{ id, tenants: ['acme'] }] });

const REFUSED: [string, object, RegExp][] = [
  ['trial', { image: { repository: '' } }, /image.repository is required/],
  ['trial', { image: { repository: 'phaselock:1' } }, /image\/repository/],
  ['trial', { image: { tag: 'latest' } }, /must not be latest/],
  ['trial', { trustDomain: 'example.org' }, /placeholder/],
  ['trial', { trust: { keys: 'keys/trust.json' } }, /--set-file trust.keys/],
  ['trial', { trust: { keys: '{"keys":[{"d":"x"}]}' } }, /holds a private key/],
  ['trial', { trust: { keys: '{"keys":[{"k":"x"}]}' } }, /holds a private key/],
  ['trial', { policy: { bundle: 'a.b.c' } }, /either policy.bundle or/],
  ['trial', { policy: { bundle: 'version: 1', existingConfigMap: '' } }, /policy sign/],
  ['trial', { broker: { replicas: 2 } }, /SQLite serves one replica/],
  ['trial', { gateway: { autoscaling: { enabled: true } } }, /SQLite serves one replica/],
  ['trial', { broker: { replica: 2 } }, /'replica' not allowed/],
  ['trial', { agents: { phaselock: { tenants: ['acme'] } } }, /could take the broker's identity/],
  ['trial', { agents: { more: { tenants: [] } } }, /agents\/more\/tenants/],
  ['trial', { agents: { 'acme-agents': { redis: { id: 'a' } } } }, /only overrides sidecar.redis/],
  ['trial', orchestrator(`${DOMAIN}/ns/acme-agents/sa/boss`), /could take the orchestrator's identity/],
  ['trial', orchestrator(`${DOMAIN}/ns/*/sa/boss`), /could take the orchestrator's identity/],
  ['trial', orchestrator('spiffe://other.test/boss'), /not in the trust domain/],
  ['trial', { gateway: { keysSecret: 'phaselock-broker-keys' } }, /must not share the Secret/],
  ['trial', { gateway: { secrets: { existingSecret: 'phaselock-gateway-keys' } } }, /only tool secrets/],
  ['trial', { gateway: { secrets: { existingSecret: '' } } }, /either gateway.secrets/],
  ['trial', { migration: { enabled: true } }, /migration needs broker.postgres/],
  ['trial', { broker: { postgres: { poolSize: 1 } } }, /broker.postgres.url is required/],
  ['trial', { broker: { postgres: { url: 'postgres://a@db/x', passwordFile: 'p' } } }, /go together/],
  ['production', { broker: { postgres: { url: 'postgres://a:made-up@db/x' } } }, /must not hold a password/],
  ['production', { sidecar: { redis: { url: 'redis://redis' } } }, /needs unsafePlaintext/],
  ['production', { gateway: { secrets: { vault: { url: 'http://vault' } } } }, /needs unsafePlaintext/],
  ['production', { broker: { autoscaling: { maxReplicas: 2 } } }, /maxReplicas is below/],
  ['production', { migration: { secret: 'phaselock-broker-postgres' } }, /a Secret that a daemon mounts/],
  ['production', { retention: { archiveClaim: '' } }, /archiveClaim is required/],
];

describe("the chart's values", () => {
  before(function () {
    return requireProgram(this, 'helm');
  });

  for (const sample of SAMPLES) {
    it(`${sample} passes helm lint, and gives each daemon settings that it accepts`, async () => {
      await helm(['lint', '--strict', CHART, ...valueFlags(sample)]);
      const objects = await render(sample);
      for (const [role, { schema }] of Object.entries({ broker, gateway, sidecar })) {
        const settings = parse(find(objects, 'ConfigMap', `phaselock-${role}`).data[`${role}.yaml`]);
        schema.parse(role === 'sidecar' ? { ...settings, agents: [`${DOMAIN}/agent`] } : settings);
      }
      assert.doesNotMatch(JSON.stringify(objects), /subPath/);
    });
  }

  it('asks first for the image when there are no values', () =>
    assert.rejects(render(), /image.repository is required/));

  for (const [sample, values, message] of REFUSED) {
    it(`refuses ${JSON.stringify(values)}`, () => assert.rejects(render(sample, values), message));
  }

  it('refuses to add a sidecar to a pod whose label names no container', async () => {
    const { template } = sampleAgent('agent-job.yaml')[1].spec;
    template.metadata.labels['phaselock/agent'] = 'true';
    await assert.rejects(injectByTemplate(template, sampleValues('trial')), /must name the agent's container/);
  });

  it('gives each namespace its own tenants, Redis keys and Redis user', async () => {
    const objects = await render('production');
    assert.deepEqual(parse(find(objects, 'ConfigMap', 'phaselock-broker').data['broker.yaml']).sidecars, [
      { id: `${DOMAIN}/ns/acme-agents/sa/*/phaselock-sidecar`, tenants: ['acme'] },
      { id: `${DOMAIN}/ns/globex-agents/sa/*/phaselock-sidecar`, tenants: ['globex'] },
    ]);
    const stores = objects
      .filter(({ metadata }) => metadata.name === 'phaselock-sidecar')
      .flatMap(({ data }) => (data ? [parse(data['sidecar.yaml']).store.redis] : []));
    assert.deepEqual(
      stores.map(({ url, namespace }) => [new URL(url).username, namespace]),
      [
        ['acme', 'acme-agents'],
        ['globex', 'globex-agents'],
      ],
    );
  });

  it("gives a pod that copies the broker's labels and names no identity beyond its own namespace", async () => {
    const objects = await render('production');
    const { metadata, spec } = find(objects, 'Deployment', 'phaselock-broker').spec.template;
    const labels = { ...metadata.labels, 'phaselock/agent': 'broker' };
    const issued = (namespace: string, container: string) =>
      identitiesOf(objects, { metadata: { namespace, labels }, spec }, container).map(({ id, dnsNames }) => [
        id,
        ...dnsNames,
      ]);
    const own = `${DOMAIN}/ns/acme-agents/sa/phaselock-broker`;
    assert.deepEqual(issued('acme-agents', 'broker'), [[own]]);
    assert.deepEqual(issued('acme-agents', 'phaselock-sidecar'), [[`${own}/phaselock-sidecar`, 'localhost']]);
    assert.deepEqual(issued('acme-agents', 'logs'), []);
    for (const container of ['broker', 'phaselock-sidecar']) assert.deepEqual(issued('unlisted', container), []);
  });

  it('takes null for a store as no store', async () => {
    const nulls = {
      broker: { postgres: null },
      gateway: { postgres: null, secrets: { vault: null } },
      sidecar: { redis: null },
    };
    assert.deepEqual(await render('trial', nulls), await render('trial'));
  });

  it('stretches the grace period with the drain', async () => {
    const objects = await render('trial', { gateway: { rpc: { drainMs: 1_200_500 } } });
    const { spec } = find(objects, 'Deployment', 'phaselock-gateway').spec.template;
    assert.equal(spec.terminationGracePeriodSeconds, 1211);
  });

  it("passes rotated-out signing keys to the broker's retention alone", async () => {
    const flags = async (acceptRevoked: string[]) => {
      const objects = await render('production', { retention: { acceptRevoked } });
      return ['broker', 'gateway'].map((daemon) => {
        const { template } = find(objects, 'CronJob', `phaselock-retain-${daemon}`).spec.jobTemplate.spec;
        return template.spec.containers[0].args.filter((arg: string) => arg.startsWith('--accept-revoked'));
      });
    };
    assert.deepEqual(await flags([]), [[], []]);
    assert.deepEqual(await flags(['old-1', 'old-2']), [['--accept-revoked=old-1,old-2'], []]);
  });

  it('takes every limit that the broker has', async () => {
    const limits = { tenantLimits: tenantLimits.parse({ evidencePerTask: '1GiB' }), rpc: rpcLimits.parse({}) };
    const values = { ...limits, tenantLimits: { ...limits.tenantLimits, evidencePerTask: '1GiB' } };
    const { data } = find(await render('trial', { broker: values }), 'ConfigMap', 'phaselock-broker');
    const settings = broker.schema.parse(parse(data['broker.yaml']));
    assert.deepEqual({ tenantLimits: settings.tenantLimits, rpc: settings.rpc }, limits);
  });

  it('wraps the alerts and the dashboard unchanged', async () => {
    const objects = await render('production');
    const file = (name: string) => readFileSync(join(CHART, 'files', name), 'utf8');
    assert.deepEqual(find(objects, 'PrometheusRule', 'phaselock-alerts').spec, parse(file('alerts.yaml')));
    assert.equal(find(objects, 'ConfigMap', 'phaselock-dashboard').data['phaselock.json'], file('dashboard.json'));
  });

  it("has the package's version, and every value is in the manual", () => {
    const file = (name: string) => readFileSync(join(ROOT, name), 'utf8');
    assert.equal(parse(file('charts/phaselock/Chart.yaml')).appVersion, JSON.parse(file('package.json')).version);
    const manual = file('docs/kubernetes.md');
    const names = Object.entries(parse(file('charts/phaselock/values.yaml'))).flatMap(([name, value]) =>
      typeof value === 'object' ? [name, ...Object.keys(value)] : [name],
    );
    assert.deepEqual(
      names.filter((name) => !new RegExp(`[\`.]${name}[\`.]`).test(manual)),
      [],
    );
  });
});
