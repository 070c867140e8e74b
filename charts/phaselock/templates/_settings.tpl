{{/* Each daemon's configuration file. */}}

{{/* Takes (list SETTINGS FOLDER). Drops `secret`, and turns the keys that "...File" settings name into paths. */}}
{{- define "phaselock.withFiles" -}}
{{- $folder := index . 1 }}
{{- $settings := omit (first .) "secret" }}
{{- range $key, $value := $settings }}
  {{- if kindIs "map" $value }}
    {{- $_ := set $settings $key (include "phaselock.withFiles" (list $value $folder) | fromJson) }}
  {{- else if hasSuffix "File" $key }}
    {{- $_ := set $settings $key (printf "/etc/phaselock/%s/%s" $folder $value) }}
  {{- end }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{- define "phaselock.commonSettings" -}}
identity:
  socket: {{ include "phaselock.socket" .root }}
  {{- if eq .role "sidecar" }}
  hint: phaselock-sidecar
  {{- end }}
trust: {{ set (pick .root.Values.trust "issuer" "audience") "keys" "/etc/phaselock/config/trust.json" | toJson }}
telemetry: {{ toJson .root.Values.telemetry }}
rpc: {{ toJson (get .root.Values .role).rpc }}
{{- end }}

{{/* The part may give "postgres" settings to use in place of the daemon's own. */}}
{{- define "phaselock.serverSettings" -}}
{{- $values := .root.Values }}
{{- include "phaselock.commonSettings" . }}
keys: /etc/phaselock/keys/{{ .role }}.keys.json
database:
  {{- with .postgres | default (get $values .role).postgres }}
  postgres: {{ include "phaselock.withFiles" (list (merge (dict "migrate" (not $values.migration.enabled)) .) "postgres") }}
  {{- else }}
  sqlite: /var/lib/phaselock/{{ .role }}.db
  {{- end }}
{{ include (printf "phaselock.%sSettings" .role) .root }}
{{- end }}

{{- define "phaselock.brokerSettings" -}}
policy: /etc/phaselock/policy/policy.jws
gateway: {{- include "phaselock.peer" (dict "root" . "role" "gateway") | nindent 2 }}
tenantLimits: {{ toJson .Values.broker.tenantLimits }}
orchestrators: {{ toJson .Values.orchestrators }}
sidecars:
  {{- range $namespace, $agents := .Values.agents }}
  - id: {{ include "phaselock.sidecarId" (list $.Values.trustDomain $namespace "*") }}
    tenants: {{ toJson $agents.tenants }}
  {{- end }}
{{- end }}

{{- define "phaselock.usesVaultToken" -}}
{{ if has (dig "auth" "method" "" (.Values.gateway.secrets.vault | default dict)) (list "kubernetes" "jwt") }}true{{ end }}
{{- end }}

{{- define "phaselock.gatewaySettings" -}}
brokers: [{{ include "phaselock.id" (dict "root" . "role" "broker") | quote }}]
secrets:
  {{- with .Values.gateway.secrets.vault }}
  {{- $vault := include "phaselock.withFiles" (list . "vault") | fromJson }}
  {{- if include "phaselock.usesVaultToken" $ }}
    {{- $_ := merge $vault.auth (dict "tokenFile" "/var/run/phaselock/vault/token") }}
  {{- end }}
  vault: {{ toJson $vault }}
  {{- else }}
  directory: /etc/phaselock/tools
  {{- end }}
{{- end }}

{{/* Takes a part with a "namespace". Each namespace has Redis keys of its own unless its values say otherwise. */}}
{{- define "phaselock.redis" -}}
{{- $own := (get .root.Values.agents .namespace).redis | default dict }}
{{- mergeOverwrite (dict "namespace" .namespace) (deepCopy .root.Values.sidecar.redis) (deepCopy $own) | toJson }}
{{- end }}

{{- define "phaselock.sidecarSettings" -}}
{{- $sidecar := .root.Values.sidecar }}
{{- include "phaselock.commonSettings" . }}
broker: {{- include "phaselock.peer" (dict "root" .root "role" "broker") | nindent 2 }}
cacheSize: {{ quote $sidecar.cacheSize }}
ledger: /var/lib/phaselock/ledger.db
store:
  {{- if $sidecar.redis }}
  redis: {{ include "phaselock.withFiles" (list (include "phaselock.redis" . | fromJson) "redis") }}
  {{- else }}
  sqlite: /var/lib/phaselock/contexts.db
  {{- end }}
{{- end }}
