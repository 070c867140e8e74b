{{/* What the chart's containers and pods have in common. */}}

{{- define "phaselock.container" -}}
{{- $image := .Values.image -}}
image: {{ print $image.repository ":" ($image.tag | default .Chart.AppVersion) (and $image.digest (print "@" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  {{- with .Values.user }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  {{- end }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* /healthz opens once the daemon takes calls, and depends on no other service. The start may wait for SPIRE. */}}
{{- define "phaselock.probes" -}}
startupProbe:
  httpGet: { path: /healthz, port: {{ int . }} }
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 180
livenessProbe:
  httpGet: { path: /healthz, port: {{ int . }} }
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "phaselock.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.user }}
securityContext: { fsGroup: {{ int . }}, fsGroupChangePolicy: OnRootMismatch }
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the values of the broker or the gateway. */}}
{{- define "phaselock.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a daemon's values. Ten seconds beyond the drain are for closing its stores. */}}
{{- define "phaselock.graceSeconds" -}}
{{ add (div (add (int .rpc.drainMs) 999) 1000) 10 }}
{{- end }}

{{- define "phaselock.socket" -}}
unix:///var/run/phaselock/spiffe/{{ .Values.spire.socket }}
{{- end }}

{{- define "phaselock.socketMount" -}}
{ name: phaselock-spiffe, mountPath: /var/run/phaselock/spiffe, readOnly: true }
{{- end }}

{{- define "phaselock.socketVolume" -}}
{ name: phaselock-spiffe, csi: { driver: {{ quote .Values.spire.csiDriver }}, readOnly: true } }
{{- end }}
