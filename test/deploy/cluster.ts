// A real kube-apiserver and etcd on loopback. There is no kubelet and no controller, so nothing runs.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Agent, request } from 'undici';
import { freePort } from '../support/ports.js';
import { programPath } from '../support/programs.js';
import { serverCertificate } from '../support/server-certificate.js';
import { eventually, scratchFolder, startServer } from '../support/server-process.js';
import { helm } from './helm.js';

const flags = (settings: object) => Object.entries(settings).map(([name, value]) => `--${name}=${value}`);

export function collectionOf({ apiVersion, kind }: any, namespace?: string): string {
  const group = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
  return `${group}${namespace ? `/namespaces/${namespace}` : ''}/${kind.toLowerCase().replace(/y$/, 'ie')}s`;
}

export async function startCluster() {
  const [folder, port, token] = [scratchFolder('cluster'), await freePort(3), randomUUID()];
  const file = (name: string, content: string | Buffer) => (
    writeFileSync(join(folder, name), content),
    join(folder, name)
  );
  const [server, etcdUrl, peerUrl] = [
    `https://127.0.0.1:${port}`,
    `http://127.0.0.1:${port + 1}`,
    `http://127.0.0.1:${port + 2}`,
  ];
  const etcd = await startServer(
    await programPath('etcd'),
    flags({
      'data-dir': join(folder, 'etcd'),
      'listen-client-urls': etcdUrl,
      'advertise-client-urls': etcdUrl,
      'listen-peer-urls': peerUrl,
      'unsafe-no-fsync': true,
    }),
    { env: {}, ready: /ready to serve client requests/ },
  );
  const tls = await serverCertificate();
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const accountKey = file('accounts.key', privateKey.export({ format: 'pem', type: 'sec1' }));
  const apiServer = await startServer(
    await programPath('kube-apiserver'),
    flags({
      'etcd-servers': etcdUrl,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'secure-port': port,
      'tls-cert-file': tls.cert,
      'tls-private-key-file': tls.key,
      'endpoint-reconciler-type': 'none',
      'service-cluster-ip-range': '10.0.0.0/24',
      'service-account-issuer': server,
      'service-account-key-file': accountKey,
      'service-account-signing-key-file': accountKey,
      'token-auth-file': file('tokens.csv', `${token},admin,1,system:masters\n`),
      'authorization-mode': 'RBAC',
      'feature-gates': 'MutatingAdmissionPolicy=true',
      'runtime-config': 'admissionregistration.k8s.io/v1beta1=true',
    }),
    { env: {}, ready: /Serving securely/ },
  );
  const kubeconfig = file(
    'kubeconfig',
    JSON.stringify({
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'test', cluster: { server, 'certificate-authority': tls.cert } }],
      users: [{ name: 'admin', user: { token } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'admin' } }],
      'current-context': 'test',
    }),
  );

  const dispatcher = new Agent({ connect: { ca: readFileSync(tls.cert) } });
  /** Throws for a warning too: that is how Pod Security objects to a pod template. */
  async function call(method: string, path: string, object?: object): Promise<any> {
    const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
    const reply = await request(server + path, { method, headers, body: JSON.stringify(object), dispatcher });
    const text = await reply.body.text();
    if (reply.statusCode >= 300 || reply.headers.warning)
      throw new Error(`${path}: ${String(reply.headers.warning ?? text)}`);
    return text.startsWith('{') ? JSON.parse(text) : text;
  }
  await eventually(() => call('GET', '/readyz'), 180_000);

  const post = (object: any, namespace: string | undefined, query: string) =>
    call('POST', `${collectionOf(object, namespace)}?fieldValidation=Strict${query}`, object);
  return {
    call,
    helm: (...args: string[]) => helm(args, kubeconfig),
    create: (object: object, namespace?: string) => post(object, namespace, ''),
    /** The object as it would be stored, after all admission. */
    admit: (object: object, namespace: string) => post(object, namespace, '&dryRun=All'),
    list: async (apiVersion: string, kind: string, namespace?: string): Promise<any[]> =>
      (await call('GET', collectionOf({ apiVersion, kind }, namespace))).items,
    async stop() {
      await dispatcher.close();
      await apiServer.stop();
      await etcd.stop();
    },
  };
}

export type Cluster = Awaited<ReturnType<typeof startCluster>>;
