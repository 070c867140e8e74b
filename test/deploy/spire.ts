// What SPIRE would make of ClusterSPIFFEIDs, for the selectors and template actions that the chart uses.
import assert from 'node:assert/strict';

export function selects({ matchLabels = {}, matchExpressions = [] }: any, labels: Record<string, string>): boolean {
  const holds = ({ key, operator, values }: any) =>
    operator === 'Exists' ? key in labels : values.includes(labels[key]);
  return Object.entries(matchLabels).every(([key, value]) => labels[key] === value) && matchExpressions.every(holds);
}

export function identitiesOf(objects: any[], { metadata, spec: pod }: any, container: string) {
  const actions = {
    '.PodMeta.Namespace': metadata.namespace,
    '.PodSpec.ServiceAccountName': pod.serviceAccountName,
    'index .PodMeta.Labels "phaselock/agent"': metadata.labels['phaselock/agent'],
  };
  const fill = (template: string) =>
    template.replace(/{{ (.*?) }}/g, (_, action) => actions[action] ?? assert.fail(action));
  const attested = [`k8s:sa:${pod.serviceAccountName}`, `k8s:container-name:${container}`];
  return objects
    .filter(({ kind }) => kind === 'ClusterSPIFFEID')
    .filter(({ spec }) => selects(spec.namespaceSelector, { 'kubernetes.io/metadata.name': metadata.namespace }))
    .filter(({ spec }) => selects(spec.podSelector, metadata.labels))
    .filter(({ spec }) => spec.workloadSelectorTemplates.every((selector) => attested.includes(fill(selector))))
    .map(({ spec }) => ({ id: fill(spec.spiffeIDTemplate), hint: spec.hint, dnsNames: spec.dnsNameTemplates ?? [] }));
}
