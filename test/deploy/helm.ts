import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { parse, parseAllDocuments, stringify } from 'yaml';
import { programPath } from '../support/programs.js';
import { scratchFolder } from '../support/server-process.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const CHART = join(ROOT, 'charts/phaselock');
export const SAMPLES = readdirSync(join(CHART, 'ci')).map((file) => file.replace('-values.yaml', ''));

const home = scratchFolder('helm');
let files = 0;

export const objectsIn = (yaml: string): any[] => parseAllDocuments(yaml).flatMap((document) => document.toJS() ?? []);

/** Helm gets none of this process's environment, so it knows no cluster but the one in `kubeconfig`. */
export async function helm(args: string[], kubeconfig = join(home, 'no-cluster')): Promise<string> {
  const env = { HOME: home, KUBECONFIG: kubeconfig };
  return (await promisify(execFile)(await programPath('helm'), args, { env })).stdout;
}

/** Flags for values: each is the name of a sample in ci/, or the values themselves. */
export const valueFlags = (...layers: (string | object)[]): string[] =>
  layers.flatMap((layer) => {
    if (typeof layer === 'string') return ['--values', join(CHART, 'ci', `${layer}-values.yaml`)];
    const file = join(home, `values-${files++}.json`);
    writeFileSync(file, JSON.stringify(layer));
    return ['--values', file];
  });

export const render = async (...layers: (string | object)[]) =>
  objectsIn(await helm(['template', 'phaselock', CHART, '--namespace', 'phaselock', ...valueFlags(...layers)]));

export const find = (objects: any[], kind: string, name: string) =>
  objects.find((object) => object.kind === kind && object.metadata.name === name);

/** Renders a pod template as a user's chart would, with Phaselock's as its dependency. */
export async function injectByTemplate(pod: object, values: object): Promise<any> {
  const chart = scratchFolder('agent-chart');
  cpSync(CHART, join(chart, 'charts/phaselock'), { recursive: true });
  mkdirSync(join(chart, 'templates'));
  const dependencies = [{ name: 'phaselock', version: '*' }];
  writeFileSync(
    join(chart, 'Chart.yaml'),
    stringify({ apiVersion: 'v2', name: 'agent', version: '1.0.0', dependencies }),
  );
  writeFileSync(
    join(chart, 'templates/pod.yaml'),
    `{{- define "agent.pod" }}\n${stringify(pod)}{{- end }}
apiVersion: v1
kind: Pod
{{ include "phaselock.inject" (dict "chart" .Subcharts.phaselock "pod" (include "agent.pod" .)) }}`,
  );
  const flags = valueFlags({ phaselock: { ...values, templatesOnly: true } });
  const objects = objectsIn(await helm(['template', 'agent', chart, ...flags]));
  assert.equal(objects.length, 1);
  return objects[0];
}

export const sampleValues = (sample: string) => parse(readFileSync(valueFlags(sample)[1], 'utf8'));
export const sampleAgent = (file: string) => objectsIn(readFileSync(join(ROOT, 'deploy', file), 'utf8'));
