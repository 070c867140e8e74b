// Runs rendered pods as processes. A mount becomes a folder, a pod's address a loopback one, and a Service's name the
// address of its pod. All else is as the chart renders it.
import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { DevAuthority } from '../../src/identity/dev-authority.js';
import { eventually, scratchFolder } from '../support/server-process.js';
import { PHASELOCK } from '../support/stack.js';
import { startWorkloadApi } from '../support/workload-api.js';
import { identitiesOf, selects } from './spire.js';

const POD_PATH = /\/(?:etc|var\/lib|var\/run)\/phaselock[\w./-]*/g;

export class Kubelet {
  readonly #hosts = new Map<string, string>();
  readonly #projections: (() => void)[] = [];
  readonly #closers: (() => unknown)[] = [];

  /** `objects` are the rendered ones, and the Secrets that they name with their `data` as text. */
  constructor(
    private objects: any[],
    private readonly authority: DevAuthority,
  ) {}

  /** Replaces the objects, and updates the mounts of running pods. */
  update(objects: any[]): void {
    this.objects = objects;
    for (const project of this.#projections) project();
  }

  resolve(text: string): string {
    return text.replace(/[\w.-]+\.svc\.cluster\.local/g, (name) => this.#hosts.get(name) ?? '127.0.0.1');
  }

  /** Gives a pod template its namespace and address. */
  schedule({ metadata, spec }: any, namespace: string) {
    const podIP = `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(2, 255)}`;
    for (const { kind, metadata: service, spec: wanted } of this.objects) {
      if (
        kind === 'Service' &&
        service.namespace === namespace &&
        selects({ matchLabels: wanted.selector }, metadata.labels)
      )
        this.#hosts.set(`${service.name}.${namespace}.svc.cluster.local`, podIP);
    }
    return { metadata: { ...metadata, namespace }, spec, status: { podIP } };
  }

  #lookUp(kind: string, name: string, namespace: string): Record<string, string> {
    const matches = (object: any) =>
      object.kind === kind && object.metadata.name === name && object.metadata.namespace === namespace;
    return (this.objects.find(matches) ?? assert.fail(`no ${kind} ${name} in ${namespace}`)).data;
  }

  /** Mounts a container's volumes, and returns its arguments and environment. */
  async prepare(pod: any, container: any) {
    const root = scratchFolder('pod');
    const mounts: any[] = container.volumeMounts;
    const localize = (text: string) =>
      this.resolve(text).replace(POD_PATH, (path) => {
        // The migration and retention Jobs share their daemon's file, and must do without its keys.
        const isMounted = mounts.some(({ mountPath }) => `${path}/`.startsWith(`${mountPath}/`));
        return isMounted ? root + path : `/dev/null${path}`;
      });

    for (const { name, mountPath } of mounts) {
      const folder = root + mountPath;
      mkdirSync(folder, { recursive: true });
      const { configMap, secret, csi } = pod.spec.volumes.find((volume: any) => volume.name === name);
      if (csi) await this.#serveIdentities(pod, container.name, folder);
      if (!configMap && !secret) continue;
      const project = () => {
        const [kind, source] = configMap ? ['ConfigMap', configMap.name] : ['Secret', secret.secretName];
        for (const [file, text] of Object.entries(this.#lookUp(kind, source, pod.metadata.namespace))) {
          writeFileSync(join(folder, '..next'), localize(text));
          renameSync(join(folder, '..next'), join(folder, file));
        }
      };
      project();
      this.#projections.push(project);
    }

    const env: Record<string, string> = {};
    for (const { name, value, valueFrom } of container.env) {
      env[name] = valueFrom
        ? valueFrom.fieldRef.fieldPath.split('.').reduce((object: any, key: string) => object[key], pod)
        : localize(value.replace(/\$\((\w+)\)/g, (reference: string, earlier: string) => env[earlier] ?? reference));
    }
    return { args: container.args?.map(localize), env };
  }

  async #serveIdentities(pod: any, container: string, folder: string): Promise<void> {
    const api = await startWorkloadApi(`unix://${folder}/spire-agent.sock`);
    this.#closers.push(api.close);
    api.publish(
      identitiesOf(this.objects, pod, container).map(({ id, hint, dnsNames }) => ({
        ...this.authority.issue(new URL(id).pathname, { dnsNames }),
        bundle: this.authority.bundle,
        hint,
      })),
    );
  }

  /** Resolves once the container's startup probe passes, if it has one. */
  async start(pod: any, container = pod.spec.containers[0]) {
    const { args, env } = await this.prepare(pod, container);
    const child = spawn(process.execPath, [PHASELOCK, ...args], { env });
    this.#closers.push(() => child.kill('SIGKILL'));
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
    const ended = once(child, 'close').then(([code]) => ({ code, output }));
    const probe = async ({ httpGet: { port, path } }: any) =>
      (await fetch(`http://${pod.status.podIP}:${port}${path}`)).ok;
    if (container.startupProbe) {
      await eventually(async () => assert.ok(child.exitCode !== null || (await probe(container.startupProbe))));
      assert.equal(child.exitCode, null, output);
    }
    const exec = async (...command: string[]) =>
      (await promisify(execFile)(process.execPath, [PHASELOCK, ...command], { env })).stdout;
    return { child, container, ended, probe, exec };
  }

  stop(): void {
    for (const close of this.#closers) close();
  }
}
