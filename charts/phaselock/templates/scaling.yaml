{{- range $role, $values := include "phaselock.servers" . | fromJson }}
{{- $part := dict "root" $ "role" $role }}
{{- if or (gt (int $values.replicas) 1) $values.autoscaling.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "phaselock.selector" $part | nindent 6 }}
{{- end }}
{{- if and $values.autoscaling.enabled (not $.Values.maintenance) }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "phaselock.name" $part }} }
  minReplicas: {{ int $values.replicas }}
  maxReplicas: {{ int $values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: {{ int $values.autoscaling.cpuPercent }} } }
{{- end }}
{{- end }}
