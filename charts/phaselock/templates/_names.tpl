{{/* Names, labels and identities. A "part" is (dict "root" $ "role" ROLE). */}}

{{- define "phaselock.fullname" -}}
{{ ternary .Release.Name (print .Release.Name "-phaselock") (contains "phaselock" .Release.Name) }}
{{- end }}

{{- define "phaselock.name" -}}
{{ include "phaselock.fullname" .root }}-{{ .role }}
{{- end }}

{{/* For objects without a namespace, so that releases of one name do not collide. */}}
{{- define "phaselock.clusterName" -}}
{{ include "phaselock.name" . }}.{{ .root.Release.Namespace }}
{{- end }}

{{- define "phaselock.selector" -}}
app.kubernetes.io/name: phaselock
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end }}

{{- define "phaselock.labels" -}}
{{ include "phaselock.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* A part may also give a "name", a "namespace" and more "labels". */}}
{{- define "phaselock.metadata" -}}
name: {{ .name | default (include "phaselock.name" .) }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels: {{- merge (include "phaselock.labels" . | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "phaselock.clusterMetadata" -}}
name: {{ include "phaselock.clusterName" . }}
labels: {{- include "phaselock.labels" . | nindent 2 }}
{{- end }}

{{- define "phaselock.port" -}}
{{ get (dict "broker" 7610 "gateway" 7620) .role }}
{{- end }}

{{- define "phaselock.id" -}}
spiffe://{{ .root.Values.trustDomain }}/ns/{{ .root.Release.Namespace }}/sa/{{ include "phaselock.name" . }}
{{- end }}

{{/* The setting by which another daemon reaches this part. */}}
{{- define "phaselock.peer" -}}
targets: [{{ printf "%s.%s.svc.%s:%s" (include "phaselock.name" .) .root.Release.Namespace .root.Values.clusterDomain (include "phaselock.port" .) | quote }}]
id: {{ include "phaselock.id" . }}
{{- end }}

{{/* These two take a trust domain, a namespace and a service account, as a list. */}}
{{- define "phaselock.agentId" -}}
spiffe://{{ index . 0 }}/ns/{{ index . 1 }}/sa/{{ index . 2 }}
{{- end }}

{{- define "phaselock.sidecarId" -}}
{{ include "phaselock.agentId" . }}/phaselock-sidecar
{{- end }}

{{/* Takes a list of names. */}}
{{- define "phaselock.namespaces" -}}
matchExpressions:
  - { key: kubernetes.io/metadata.name, operator: In, values: {{ . | uniq | sortAlpha | toJson }} }
{{- end }}

{{- define "phaselock.agentNamespaces" -}}
{{ include "phaselock.namespaces" (keys .Values.agents) }}
{{- end }}

{{- define "phaselock.agentPods" -}}
matchExpressions:
  - { key: phaselock/agent, operator: Exists }
{{- end }}

{{/* Takes (list ROOT OPERATIONS). */}}
{{- define "phaselock.matchAgentPods" -}}
namespaceSelector: {{- include "phaselock.agentNamespaces" (first .) | nindent 2 }}
objectSelector: {{- include "phaselock.agentPods" (first .) | nindent 2 }}
resourceRules:
  - { apiGroups: [""], apiVersions: [v1], operations: {{ toJson (last .) }}, resources: [pods] }
{{- end }}

{{/* The roles that this release runs, as a mapping to range over. */}}
{{- define "phaselock.servers" -}}
{{ ternary dict (pick .Values "broker" "gateway") .Values.templatesOnly | toJson }}
{{- end }}
