{{- range $role, $values := include "phaselock.servers" . | fromJson }}
{{- if not $values.postgres }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "phaselock.metadata" (dict "root" $ "role" $role) | nindent 2 }}
  {{- /* Evidence and the record of spent handles outlive the release. */}}
  annotations: { helm.sh/resource-policy: keep }
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: { requests: { storage: {{ quote $values.volume.size }} } }
{{- end }}
{{- end }}
