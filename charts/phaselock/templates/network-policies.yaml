{{- /* Takes a URL, and gives an egress rule for its port. */}}
{{- define "phaselock.egressTo" -}}
{{- $url := urlParse . }}
{{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (get (dict "http" 80 "https" 443) $url.scheme) | default 5432 -}}
ports: [{ port: {{ $port }} }]
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- range $role, $values := include "phaselock.servers" . | fromJson }}
{{- $part := dict "root" $ "role" $role }}
{{- $port := include "phaselock.port" $part }}
{{- $limitsEgress := or (eq $role "broker") $policy.gatewayEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "phaselock.selector" $part | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: {{ $port }} }]
      from:
        {{- if eq $role "gateway" }}
        - podSelector:
            matchLabels: {{- include "phaselock.selector" (dict "root" $ "role" "broker") | nindent 14 }}
        {{- else }}
        - namespaceSelector: {{- include "phaselock.agentNamespaces" $ | nindent 12 }}
          podSelector: {{- include "phaselock.agentPods" $ | nindent 12 }}
        {{- range $.Values.orchestrators }}
        {{- with regexFind "^spiffe://[^/]+/ns/[a-z0-9-]+/" .id }}
        - namespaceSelector: {{- include "phaselock.namespaces" (list (base .)) | nindent 12 }}
        {{- end }}
        {{- end }}
        {{- range $policy.brokerFrom }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
    {{- with $policy.metricsFrom }}
    - ports: [{ port: {{ add1 $port }} }]
      from: {{ toJson . }}
    {{- end }}
  egress:
    {{- if $limitsEgress }}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- range compact (list ($values.postgres).url $.Values.telemetry.otlpEndpoint) }}
    - {{ include "phaselock.egressTo" . }}
    {{- end }}
    {{- if eq $role "broker" }}
    {{- $gateway := dict "root" $ "role" "gateway" }}
    - ports: [{ port: {{ include "phaselock.port" $gateway }} }]
      to:
        - podSelector:
            matchLabels: {{- include "phaselock.selector" $gateway | nindent 14 }}
    {{- end }}
    {{- range get $policy (print $role "Egress") | default list }}
    - {{ toJson . }}
    {{- end }}
    {{- else }}
    - {}
    {{- end }}
{{- end }}
{{- end }}
