{{- /*
Every ID holds the namespace of the pod that gets it, so nothing that a pod's author writes yields one of another
namespace. The inner braces are for SPIRE's controller, which fills them in for each pod.
*/}}
{{- if and .Values.spire.register (not .Values.templatesOnly) }}
{{- $pod := list .Values.trustDomain "{{ .PodMeta.Namespace }}" "{{ .PodSpec.ServiceAccountName }}" }}
{{- range $role := list "broker" "gateway" "sidecar" "agent" }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: spire.spiffe.io/v1alpha1
kind: ClusterSPIFFEID
metadata: {{- include "phaselock.clusterMetadata" $part | nindent 2 }}
spec:
  {{- with $.Values.spire.className }}
  className: {{ quote . }}
  {{- end }}
  hint: phaselock-{{ $role }}
  {{- if has $role (list "broker" "gateway") }}
  spiffeIDTemplate: {{ include "phaselock.id" $part }}
  namespaceSelector: {{- include "phaselock.namespaces" (list $.Release.Namespace) | nindent 4 }}
  podSelector:
    matchLabels: {{- include "phaselock.selector" $part | nindent 6 }}
  workloadSelectorTemplates:
    - k8s:sa:{{ include "phaselock.name" $part }}
    - k8s:container-name:{{ $role }}
  {{- else }}
  spiffeIDTemplate: {{ include (printf "phaselock.%sId" $role) $pod | quote }}
  namespaceSelector: {{- include "phaselock.agentNamespaces" $ | nindent 4 }}
  podSelector: {{- include "phaselock.agentPods" $ | nindent 4 }}
  {{- if eq $role "sidecar" }}
  workloadSelectorTemplates: [k8s:container-name:phaselock-sidecar]
  dnsNameTemplates: [localhost]
  {{- else }}
  workloadSelectorTemplates: ['k8s:container-name:{{ `{{ index .PodMeta.Labels "phaselock/agent" }}` }}']
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
