{{- /* What values.schema.json cannot say, or cannot say clearly. This file renders nothing. */}}

{{- define "phaselock.checkImageAndDomain" }}
{{- if not .Values.image.repository }}
  {{- fail "image.repository is required: build deploy/Dockerfile and push it to your registry" }}
{{- end }}
{{- if and (eq .Values.image.tag "latest") (not .Values.image.digest) }}
  {{- fail "image.tag must not be latest: replicas and sidecars would drift apart" }}
{{- end }}
{{- if regexMatch `^$|(^|\.)example(\.(com|net|org))?$|change.?me` .Values.trustDomain }}
  {{- fail "trustDomain must be the trust domain of your SPIRE server, not empty or a placeholder" }}
{{- end }}
{{- end }}

{{- /* Takes (list NAME SETTINGS), for PostgreSQL, Redis or Vault. */}}
{{- define "phaselock.checkServer" }}
{{- $name := first . }}
{{- $server := last . }}
{{- if not $server.url }}{{ fail (print $name ".url is required") }}{{ end }}
{{- range ternary $server.url (list $server.url) (kindIs "slice" $server.url) }}
  {{- if regexMatch `^[a-z]+://[^/@]*:.*@|[?&]password=` . }}
    {{- fail (print $name ".url must not hold a password: put it in a Secret, and set secret and passwordFile") }}
  {{- end }}
  {{- if and (regexMatch `^(redis|http)://|sslmode=disable` .) (not $server.unsafePlaintext) }}
    {{- fail (print $name ".url does not use TLS, which needs unsafePlaintext") }}
  {{- end }}
{{- end }}
{{- if ne (regexMatch `File":` (toJson $server)) (not (empty $server.secret)) }}
  {{- fail (print $name ".secret and settings such as passwordFile, which name its keys, go together") }}
{{- end }}
{{- end }}

{{- if not .Values.templatesOnly }}
{{- $values := .Values }}
{{- include "phaselock.checkImageAndDomain" . }}
{{- if gt (len (include "phaselock.fullname" .)) 37 }}
  {{- fail "the release's name is too long: use at most 27 characters" }}
{{- end }}

{{- $keys := get (fromJson $values.trust.keys) "keys" }}
{{- if not (and $keys (kindIs "slice" $keys)) }}
  {{- fail "trust.keys must be the trust.json of `phaselock keygen`: --set-file trust.keys=keys/trust.json" }}
{{- end }}
{{- range $keys }}
  {{- if or .d .k }}{{ fail "trust.keys holds a private key: give trust.json, not a *.keys.json" }}{{ end }}
{{- end }}

{{- if eq (empty $values.policy.bundle) (empty $values.policy.existingConfigMap) }}
  {{- fail "set either policy.bundle or policy.existingConfigMap" }}
{{- end }}
{{- if not (regexMatch `^([\w-]+\.[\w-]+\.[\w-]+)?$` (trim $values.policy.bundle)) }}
  {{- fail "policy.bundle must be what `phaselock policy sign` writes: --set-file policy.bundle=policy.jws" }}
{{- end }}

{{- if not $values.agents }}{{ fail "agents must list at least one namespace, with its tenants" }}{{ end }}
{{- if not $values.orchestrators }}{{ fail "orchestrators must list at least one SPIFFE ID, with its tenants" }}{{ end }}
{{- range $namespace, $agents := $values.agents }}
  {{- /* Whoever can make a pod in a namespace can use each of its service accounts and Secrets. */}}
  {{- if eq $namespace $.Release.Namespace }}
    {{- fail (printf "agents.%s is the release's namespace, where a pod could take the broker's identity and keys" $namespace) }}
  {{- end }}
  {{- range $values.orchestrators }}
    {{- if regexMatch (printf `^spiffe://%s/(ns|\*)/(%s|\*)/(sa|\*)/` (regexQuoteMeta $values.trustDomain) $namespace) .id }}
      {{- fail (printf "a pod in the agent namespace %s could take the orchestrator's identity %s" $namespace .id) }}
    {{- end }}
  {{- end }}
  {{- if $values.sidecar.redis }}
    {{- include "phaselock.checkServer" (list "sidecar.redis" (include "phaselock.redis" (dict "root" $ "namespace" $namespace) | fromJson)) }}
  {{- else if $agents.redis }}
    {{- fail (printf "agents.%s.redis only overrides sidecar.redis, which is not set" $namespace) }}
  {{- end }}
{{- end }}
{{- range $values.orchestrators }}
  {{- if not (hasPrefix (printf "spiffe://%s/" $values.trustDomain) .id) }}
    {{- fail (printf "the orchestrator %s is not in the trust domain %s" .id $values.trustDomain) }}
  {{- end }}
{{- end }}
{{- if eq (int $values.sidecar.port) (int $values.sidecar.adminPort) }}
  {{- fail "sidecar.port and sidecar.adminPort must differ" }}
{{- end }}

{{- range $role, $server := pick $values "broker" "gateway" }}
  {{- if $server.postgres }}
    {{- include "phaselock.checkServer" (list (print $role ".postgres") $server.postgres) }}
  {{- else if or (gt (int $server.replicas) 1) $server.autoscaling.enabled }}
    {{- fail (printf "%s: SQLite serves one replica; set %s.postgres for more, or for autoscaling" $role $role) }}
  {{- end }}
  {{- if and $server.autoscaling.enabled (lt (int $server.autoscaling.maxReplicas) (int $server.replicas)) }}
    {{- fail (printf "%s.autoscaling.maxReplicas is below %s.replicas" $role $role) }}
  {{- end }}
{{- end }}

{{- range $name, $job := pick $values "migration" "retention" }}
  {{- if $job.enabled }}
    {{- if not (and $values.broker.postgres $values.gateway.postgres) }}
      {{- fail (print $name " needs broker.postgres and gateway.postgres") }}
    {{- end }}
    {{- if has $job.secret (list ($values.broker.postgres).secret ($values.gateway.postgres).secret $values.gateway.secrets.existingSecret) }}
      {{- fail (print $name ".secret must not be a Secret that a daemon mounts") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $values.retention.enabled (not $values.retention.archiveClaim) }}
  {{- fail "retention.archiveClaim is required: evidence is archived before it is removed" }}
{{- end }}

{{- $secrets := $values.gateway.secrets }}
{{- if eq (empty $secrets.existingSecret) (empty $secrets.vault) }}
  {{- fail "set either gateway.secrets.existingSecret or gateway.secrets.vault" }}
{{- end }}
{{- with $secrets.vault }}{{ include "phaselock.checkServer" (list "gateway.secrets.vault" .) }}{{ end }}
{{- range compact (list $values.gateway.keysSecret ($values.gateway.postgres).secret $secrets.existingSecret ($secrets.vault).secret) }}
  {{- if has . (list $values.broker.keysSecret ($values.broker.postgres).secret) }}
    {{- fail (printf "the broker and the gateway must not share the Secret %s" .) }}
  {{- end }}
{{- end }}
{{- if has $secrets.existingSecret (compact (list $values.gateway.keysSecret ($values.gateway.postgres).secret)) }}
  {{- fail "gateway.secrets.existingSecret must hold only tool secrets, since a policy can send any of its keys to a tool" }}
{{- end }}
{{- end }}
