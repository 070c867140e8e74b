{{- if not .Values.templatesOnly }}
{{- range $role := list "broker" "gateway" }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
data:
  {{ $role }}.yaml: | {{- include "phaselock.serverSettings" $part | nindent 4 }}
  trust.json: {{ toJson $.Values.trust.keys }}
{{- end }}
{{- range $namespace, $_ := .Values.agents }}
{{- $part := dict "root" $ "role" "sidecar" "name" "phaselock-sidecar" "namespace" $namespace }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
data:
  sidecar.yaml: | {{- include "phaselock.sidecarSettings" $part | nindent 4 }}
  trust.json: {{ toJson $.Values.trust.keys }}
{{- end }}
{{- with .Values.policy.bundle }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" (dict "root" $ "role" "policy") | nindent 2 }}
data:
  policy.jws: {{ trim . | toJson }}
{{- end }}
{{- end }}
