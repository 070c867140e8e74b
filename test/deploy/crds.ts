// Stand-ins for other projects' CRDs, with only the fields that the chart may use. A field beyond them is refused.
const text = { type: 'string' };
const list = (items: object) => ({ type: 'array', items });
const record = (properties: object, ...required: string[]) => ({ type: 'object', properties, required });
const strings = { type: 'object', additionalProperties: text };
const selector = record({
  matchLabels: strings,
  matchExpressions: list(record({ key: text, operator: text, values: list(text) }, 'key', 'operator')),
});

function crd(apiVersion: string, kind: string, scope: string, spec: object) {
  const [group, name] = apiVersion.split('/');
  const plural = `${kind.toLowerCase()}s`;
  const versions = [{ name, served: true, storage: true, schema: { openAPIV3Schema: record({ spec }, 'spec') } }];
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope, names: { kind, plural }, versions },
  };
}

const spiffeId = {
  spiffeIDTemplate: text,
  className: text,
  hint: text,
  namespaceSelector: selector,
  podSelector: selector,
  workloadSelectorTemplates: list(text),
  dnsNameTemplates: list(text),
};
const relabeling = record({ action: text, targetLabel: text, replacement: text });
const podMonitor = {
  selector,
  namespaceSelector: record({ matchNames: list(text) }),
  podMetricsEndpoints: list(record({ port: text, path: text, relabelings: list(relabeling) })),
};
const rule = record(
  { alert: text, record: text, expr: text, for: text, labels: strings, annotations: strings },
  'expr',
);
const groups = list(record({ name: text, interval: text, rules: list(rule) }, 'name'));

export const CRDS = [
  crd('spire.spiffe.io/v1alpha1', 'ClusterSPIFFEID', 'Cluster', record(spiffeId, 'spiffeIDTemplate')),
  crd('monitoring.coreos.com/v1', 'PodMonitor', 'Namespaced', record(podMonitor, 'selector')),
  crd('monitoring.coreos.com/v1', 'PrometheusRule', 'Namespaced', record({ groups }, 'groups')),
];
