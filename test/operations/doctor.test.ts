import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import Driver from 'better-sqlite3';
import { BROKER_SCHEMA } from '../../src/broker/schema.js';
import { devId } from '../../src/cli/dev/installation.js';
import { generateKeyFiles, readKeyFile } from '../../src/cli/keygen/files.js';
import { KeyRing } from '../../src/core/keys.js';
import { parseYaml } from '../../src/core/yaml-file.js';
import { migrateDatabase } from '../../src/database/open.js';
import { signBundle } from '../../src/policy/bundle.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { freePort } from '../support/ports.js';
import { startPostgres } from '../support/postgres.js';
import { requireProgram } from '../support/programs.js';
import { startRedis } from '../support/redis.js';
import { scratchFolder } from '../support/server-process.js';
import { startStack, type Stack } from '../support/stack.js';
import { startVault } from '../support/vault.js';
import { clockAhead, phaselock, starter } from './support.js';

describe('phaselock doctor', () => {
  const folder = scratchFolder('doctor');
  const TOOL = 'http://127.0.0.1:1';
  let stack: Stack, foreign: any;
  before(async () => {
    stack = await startStack({ policy: starter(TOOL) });
    foreign = await generateKeyFiles(join(folder, 'foreign'));
  });
  after(() => stack?.stop());

  function file(name: string, text: string): string {
    writeFileSync(join(folder, name), text);
    return join(folder, name);
  }

  /** Checks that the findings other than `ok` are exactly those expected, each as `status check: detail -> mend`. */
  async function finds(role: string, changes: object, expected: RegExp[], env: NodeJS.ProcessEnv = {}) {
    const daemon = (stack as any)[`${role}s`]?.[0];
    const sets = Object.entries(changes).flatMap(([key, value]) => ['--set', `${key}=${JSON.stringify(value)}`]);
    const { code, stdout, stderr } = await phaselock(
      ['doctor', role, '--json', ...(daemon ? ['--config', daemon.configFile] : []), ...sets],
      env,
    );
    assert.equal(stderr, '');
    const problems = JSON.parse(stdout)
      .filter(({ status }: any) => status !== 'ok')
      .map(({ status, check, detail, mend }: any) => `${status} ${check}: ${detail} -> ${mend}`);
    assert.equal(problems.length, expected.length, problems.join('\n'));
    expected.forEach((pattern, index) => assert.match(problems[index], pattern));
    assert.equal(code, problems.some((line: string) => line.startsWith('FAIL')) ? 1 : 0);
  }

  it('names mistakes in configuration, identity and keys', async () => {
    const { authority } = stack.installation;
    const svid = (name: string, options: object) => {
      const { cert, key } = authority.issue('gateway', options);
      return { 'identity.cert': file(`${name}.pem`, cert), 'identity.key': file(`${name}.key`, key) };
    };
    await finds('gateway', { lisen: 'x' }, [/^FAIL configuration: .*lisen/]);
    await finds('gateway', svid('old', { notBefore: Date.now() - 9e6, lifetimeMs: -60_000 }), [
      /^FAIL identity: .*is valid only from/,
    ]);
    await finds('gateway', svid('short', { lifetimeMs: 300_000 }), [/^warn identity: .*renews/]);
    await finds('gateway', { keys: foreign.gateway }, [/^FAIL keys: .*not among the trusted keys/]);
    await finds('gateway', { keys: foreign.broker }, [/^FAIL keys: .*must not be there/]);
    await finds('sidecar', { 'trust.keys': file('empty.json', '{"keys":[]}') }, [/^FAIL trust: .*no usable policy/]);
    await finds('sidecar', { agents: [devId('sidecar')] }, [/^FAIL agents: /]);
  });

  it('names a policy that is expired, expiring, foreign or behind', async () => {
    const keys = new KeyRing(await readKeyFile(stack.installation.path('keys', 'policy.keys.json')));
    async function bundle(lifetimeMs: number, edit?: (policy: any) => void) {
      const policy = await compilePolicy(parseYaml(starter(TOOL, edit), 'policy.yaml'));
      return {
        policy: file(
          'policy.jws',
          signBundle(policy, { issuer: 'phaselock', audience: 'phaselock', lifetimeMs }, keys),
        ),
      };
    }
    await finds('broker', await bundle(-1), [/^FAIL policy: POLICY_EXPIRED/]);
    await finds('broker', await bundle(3_600_000), [/^warn policy: .*within a week/]);
    await finds('broker', await bundle(9e9, (policy) => policy.tenants.push('other')), [/^FAIL rollout: .*Raise/]);
    await finds('sidecar', { 'trust.keys': foreign.trust }, [/^FAIL policy: POLICY_INVALID/]);
  });

  it('tells a peer that is down from one that is another, and from one that denies it', async () => {
    const targets = [stack.gateways[0].address, `127.0.0.1:${await freePort()}`];
    await finds('broker', { 'gateway.targets': targets }, [
      /^FAIL gateway: .*ECONNREFUSED.* -> See that the gateway is running/,
    ]);
    await finds('sidecar', { 'broker.id': devId('other') }, [/^FAIL broker: .* -> Correct the address/]);
    const identity = stack.installation.identity('agent');
    await finds('broker', { identity }, [/^FAIL gateway: IDENTITY_DENIED.*`brokers`/]);
    await finds('sidecar', { identity, agents: [devId('other')] }, [/^FAIL broker: IDENTITY_DENIED.*`sidecars`/]);
  });

  it("checks a client's environment, and adds nothing to its task's evidence", async () => {
    const { ticket, name } = await stack.openTask();
    const as = (workload: string) => {
      const { cert, key, bundle } = stack.installation.identity(workload);
      const broker = { PHASELOCK_BROKER: stack.brokers[0].address, PHASELOCK_BROKER_ID: devId('broker') };
      const sidecar = { PHASELOCK_SIDECAR: stack.sidecars[0].address, PHASELOCK_SIDECAR_ID: devId('sidecar') };
      const task = { PHASELOCK_TENANT: 'acme', PHASELOCK_TICKET: ticket };
      return { ...broker, ...sidecar, ...task, PHASELOCK_CERT: cert, PHASELOCK_KEY: key, PHASELOCK_BUNDLE: bundle };
    };
    await finds('agent', {}, [], as('agent'));
    await finds('agent', {}, [/^FAIL sidecar: IDENTITY_DENIED/, /^FAIL ticket: it is for/], as('orchestrator'));
    await finds('agent', {}, [/^FAIL ticket: it expired/], { ...as('agent'), ...clockAhead(86_400_000) });
    await finds('orchestrator', {}, [/^FAIL broker: IDENTITY_DENIED/], as('agent'));
    await finds('orchestrator', {}, [/^FAIL settings: set PHASELOCK_BROKER/]);
    assert.equal((await stack.orchestrator.readEvidence(name)).events.length, 2);
  });

  it('finds a clock that is off', async () => {
    await finds('sidecar', {}, [/^FAIL clock: this machine's clock is \d+.\d s ahead of/], clockAhead(60_000));
    await finds('broker', {}, [/^FAIL clock: the gateway's journal is \d+.\d s behind/], clockAhead(60_000));
  });

  it('checks SQLite files without making or changing any', async () => {
    const data = scratchFolder('data');
    const sqlite = join(data, 'broker.db');
    await finds('broker', { database: { sqlite: join(data, 'new', 'broker.db') } }, [/^warn database: .*is new/]);
    assert.ok(!existsSync(join(data, 'new')));
    await migrateDatabase({ sqlite }, BROKER_SCHEMA);
    const bytes = readFileSync(sqlite);
    await finds('broker', { database: { sqlite } }, [/^warn rollout: no broker has loaded/]);
    assert.deepEqual([readdirSync(data), readFileSync(sqlite)], [['broker.db'], bytes]);

    new Driver(sqlite).exec('UPDATE schema_versions SET version = 99').close();
    await finds('broker', { database: { sqlite } }, [/^FAIL database: .*newer release/]);
    const text = file('text.db', 'x'.repeat(4096));
    await finds('sidecar', { ledger: text, store: { sqlite: join(text, 'below.db') } }, [
      /^FAIL ledger: .*not a database/,
      /^FAIL store: ENOTDIR/,
    ]);
  });

  it('checks PostgreSQL without migrating it', async function () {
    await requireProgram(this, 'postgres');
    const postgres = await startPostgres();
    const { url } = postgres;
    const database = (settings: object) => ({ database: { postgres: { url, ...settings } } });
    try {
      await finds('gateway', database({}), [/^warn database: /]);
      await finds('gateway', database({ migrate: false }), [/^FAIL database: .*phaselock migrate/]);
      assert.deepEqual(await postgres.sql("SELECT 1 FROM pg_namespace WHERE nspname LIKE 'phaselock%'"), []);
      await finds('gateway', database({ passwordFile: file('wrong', 'wrong') }), [
        /^FAIL database: .*password authentication/,
      ]);
      await phaselock([
        'migrate',
        'gateway',
        '--config',
        stack.gateways[0].configFile,
        '--set',
        `database=${JSON.stringify(database({}).database)}`,
      ]);
      await finds('gateway', database({}), [/^FAIL clock: .*ahead of the database/], clockAhead(60_000));
    } finally {
      await postgres.stop();
    }
  });

  it('checks Redis', async function () {
    await requireProgram(this, 'redis-server');
    const redis = await startRedis();
    const { config } = redis;
    try {
      await finds('sidecar', { store: { redis: config } }, []);
      await finds('sidecar', { store: { redis: { ...config, passwordFile: file('wrong', 'wrong') } } }, [
        /^FAIL store: .*WRONGPASS/,
      ]);
    } finally {
      await redis.stop();
    }
    await finds('sidecar', { store: { redis: config } }, [/^FAIL store: .*ECONNREFUSED/]);
  });

  it('checks the secret manager', async function () {
    await finds('gateway', { 'secrets.directory': join(folder, 'absent') }, [/^FAIL secrets: .*ENOENT/]);
    await requireProgram(this, 'vault');
    const vault = await startVault();
    const { url, rootToken } = vault;
    const withToken = (token: string) => ({
      secrets: { vault: { url, auth: { method: 'token', tokenFile: file('token', token) } } },
    });
    try {
      await finds('gateway', withToken(rootToken), []);
      await finds('gateway', withToken('wrong'), [/^FAIL secrets: SECRET_UNAVAILABLE.*login/]);
    } finally {
      await vault.stop();
    }
  });
});
