{{- range $role, $values := include "phaselock.servers" . | fromJson }}
{{- $part := dict "root" $ "role" $role }}
{{- $name := include "phaselock.name" $part }}
{{- $port := include "phaselock.port" $part }}
{{- $idle := $.Values.maintenance }}
{{- /* Mounted whole under /etc/phaselock, so that the kubelet keeps them current. */}}
{{- $configMaps := dict "config" $name }}
{{- $secrets := dict "keys" $values.keysSecret "postgres" ($values.postgres).secret }}
{{- if eq $role "broker" }}
  {{- $_ := set $configMaps "policy" ($.Values.policy.existingConfigMap | default (include "phaselock.name" (dict "root" $ "role" "policy"))) }}
{{- else }}
  {{- $_ := merge $secrets (dict "tools" $values.secrets.existingSecret "vault" ($values.secrets.vault).secret) }}
{{- end }}
{{- range $folder, $secret := $secrets }}{{ if not $secret }}{{ $_ := unset $secrets $folder }}{{ end }}{{ end }}
{{- $vaultToken := and (eq $role "gateway") (include "phaselock.usesVaultToken" $) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "phaselock.metadata" $part | nindent 2 }}
spec:
  {{- if $idle }}
  replicas: 1
  {{- else if not $values.autoscaling.enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  {{- if and $values.postgres (not $idle) }}
  strategy: { type: RollingUpdate, rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } }
  {{- /* Clients find replicas through DNS, which caches for 30 s: a new one must be known before an old one goes. */}}
  minReadySeconds: 40
  {{- else }}
  strategy: { type: Recreate }
  {{- end }}
  selector:
    matchLabels: {{- include "phaselock.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "phaselock.labels" $part | nindent 8 }}
      {{- /* Settings are read at start. Keys and policies are followed, so they are left out of this. */}}
      annotations: {{ merge (dict "phaselock/settings" (include "phaselock.serverSettings" $part | sha256sum)) $values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      terminationGracePeriodSeconds: {{ ternary 1 (include "phaselock.graceSeconds" $values) $idle }}
      {{- include "phaselock.pod" $ | nindent 6 }}
      {{- include "phaselock.placement" $values | indent 6 }}
      {{- if $values.postgres }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "phaselock.selector" $part | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ $role }}
          {{- include "phaselock.container" $ | nindent 10 }}
          {{- if $idle }}
          command: [sleep, infinity]
          {{- else }}
          args: [{{ $role }}]
          {{- include "phaselock.probes" (add1 $port) | nindent 10 }}
          readinessProbe:
            httpGet: { path: /readyz, port: {{ add1 $port }} }
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          env:
            {{- /* A variable and not a flag, so that commands under `kubectl exec` find the file too. */}}
            - { name: PHASELOCK_CONFIG, value: /etc/phaselock/config/{{ $role }}.yaml }
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: PHASELOCK__LISTEN, value: "[$(POD_IP)]:{{ $port }}" }
            - { name: PHASELOCK__ADMIN_LISTEN, value: "[$(POD_IP)]:{{ add1 $port }}" }
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: {{ $port }} }
            - { name: phaselock-admin, containerPort: {{ add1 $port }} }
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {{ include "phaselock.socketMount" $ }}
            {{- range keys $configMaps $secrets | sortAlpha }}
            - { name: {{ . }}, mountPath: /etc/phaselock/{{ . }}, readOnly: true }
            {{- end }}
            {{- if $vaultToken }}
            - { name: vault-token, mountPath: /var/run/phaselock/vault, readOnly: true }
            {{- end }}
            {{- if not $values.postgres }}
            - { name: data, mountPath: /var/lib/phaselock }
            {{- end }}
      volumes:
        - {{ include "phaselock.socketVolume" $ }}
        {{- range $folder, $configMap := $configMaps }}
        - { name: {{ $folder }}, configMap: { name: {{ quote $configMap }} } }
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        - { name: {{ $folder }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
        {{- if $vaultToken }}
        - name: vault-token
          projected:
            sources:
              - serviceAccountToken: { path: token{{ with $values.secrets.vaultAudience }}, audience: {{ quote . }}{{ end }} }
        {{- end }}
        {{- if not $values.postgres }}
        - { name: data, persistentVolumeClaim: { claimName: {{ $name }} } }
        {{- end }}
{{- end }}
