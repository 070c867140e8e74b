{{- range $role, $values := include "phaselock.servers" . | fromJson }}
{{- $part := dict "root" $ "role" $role }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
  {{- with $values.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  {{- /* Headless: a client connects to every address of the name, and spreads its calls itself. */}}
  clusterIP: None
  selector: {{- include "phaselock.selector" $part | nindent 4 }}
  ports:
    - { name: grpc, port: {{ include "phaselock.port" $part }}, appProtocol: tls }
{{- end }}
