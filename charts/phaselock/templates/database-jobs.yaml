{{- /* These take a part whose "role" names the job, with the "daemon" whose database it is and the job's "values". */}}
{{- define "phaselock.jobSettings" -}}
{{- $postgres := (get .root.Values .daemon).postgres }}
{{- $url := regexReplaceAllLiteral "://[^/@]+@" $postgres.url (printf "://%s@" .values.user) -}}
{{ .daemon }}.yaml: | {{- include "phaselock.serverSettings" (dict "root" .root "role" .daemon "postgres" (merge (dict "url" $url) $postgres)) | nindent 2 }}
trust.json: {{ toJson .root.Values.trust.keys }}
{{- end }}

{{- /* It has no identity and no private key. */}}
{{- define "phaselock.jobSpec" -}}
{{- $daemon := get .root.Values .daemon -}}
backoffLimit: 2
template:
  metadata:
    labels: {{- include "phaselock.labels" . | nindent 6 }}
  spec:
    restartPolicy: Never
    {{- include "phaselock.pod" .root | nindent 4 }}
    {{- include "phaselock.placement" $daemon | indent 4 }}
    containers:
      - name: {{ first .args }}
        {{- include "phaselock.container" .root | nindent 8 }}
        args: {{ toJson .args }}
        env: [{ name: PHASELOCK_CONFIG, value: /etc/phaselock/config/{{ .daemon }}.yaml }]
        resources: {{ toJson $daemon.resources }}
        volumeMounts:
          - { name: config, mountPath: /etc/phaselock/config, readOnly: true }
          - { name: postgres, mountPath: /etc/phaselock/postgres, readOnly: true }
          {{- if .archive }}
          - { name: archive, mountPath: /var/lib/phaselock/archive }
          {{- end }}
    volumes:
      - { name: config, configMap: { name: {{ include "phaselock.name" . }} } }
      - { name: postgres, secret: { secretName: {{ quote .values.secret }} } }
      {{- with .archive }}
      - { name: archive, persistentVolumeClaim: { claimName: {{ quote . }} } }
      {{- end }}
{{- end }}

{{- define "phaselock.hook" -}}
helm.sh/hook: pre-install,pre-upgrade
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- range $daemon, $values := include "phaselock.servers" . | fromJson }}
{{- if and ($values.postgres).url $.Values.migration.enabled (not $.Values.maintenance) }}
{{- $job := dict "root" $ "role" (print "migrate-" $daemon) "daemon" $daemon "values" $.Values.migration "args" (list "migrate" $daemon) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" $job | nindent 2 }}
  annotations: {{- include "phaselock.hook" 0 | nindent 4 }}
data: {{- include "phaselock.jobSettings" $job | nindent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "phaselock.metadata" $job | nindent 2 }}
  annotations: {{- include "phaselock.hook" 1 | nindent 4 }}
spec: {{- include "phaselock.jobSpec" $job | nindent 2 }}
{{- end }}

{{- if and ($values.postgres).url $.Values.retention.enabled }}
{{- $retention := $.Values.retention }}
{{- $args := list "retention" $daemon "--older-than" $retention.olderThan }}
{{- $job := dict "root" $ "role" (print "retain-" $daemon) "daemon" $daemon "values" $retention "args" $args }}
{{- if eq $daemon "broker" }}
  {{- $_ := set $job "archive" $retention.archiveClaim }}
  {{- $args = concat $args (list "--archive" "/var/lib/phaselock/archive") }}
  {{- with $retention.acceptRevoked }}
    {{- $args = append $args (print "--accept-revoked=" (join "," .)) }}
  {{- end }}
  {{- $_ := set $job "args" $args }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phaselock.metadata" $job | nindent 2 }}
data: {{- include "phaselock.jobSettings" $job | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "phaselock.metadata" $job | nindent 2 }}
spec:
  schedule: {{ quote $retention.schedule }}
  suspend: {{ $.Values.maintenance }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- include "phaselock.jobSpec" $job | nindent 6 }}
{{- end }}
{{- end }}
