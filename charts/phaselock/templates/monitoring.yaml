{{- if not .Values.templatesOnly }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
{{- range $role := list "broker" "gateway" "sidecar" }}
{{- $part := dict "root" $ "role" $role "labels" $monitoring.podMonitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  {{- if eq $role "sidecar" }}
  namespaceSelector: { matchNames: {{ keys $.Values.agents | sortAlpha | toJson }} }
  selector: {{- include "phaselock.agentPods" $ | nindent 4 }}
  {{- else }}
  selector:
    matchLabels: {{- include "phaselock.selector" $part | nindent 6 }}
  {{- end }}
  podMetricsEndpoints:
    - port: phaselock-admin
      path: /metrics
      relabelings:
        - { action: replace, targetLabel: job, replacement: phaselock-{{ $role }} }
{{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "phaselock.metadata" (dict "root" . "role" "alerts" "labels" $monitoring.alerts.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" (dict "root" . "role" "dashboard" "labels" $monitoring.dashboard.labels) | nindent 2 }}
data:
  phaselock.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- end }}
