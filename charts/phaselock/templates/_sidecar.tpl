{{/*
All that an agent's pod gains, for both the admission policy and "phaselock.inject". It is the same in every
namespace: what differs is in that namespace's phaselock-sidecar ConfigMap.
*/}}
{{- define "phaselock.additions" -}}
{{- $sidecar := .Values.sidecar }}
{{- $pod := list .Values.trustDomain "$(PHASELOCK_POD_NAMESPACE)" "$(PHASELOCK_POD_ACCOUNT)" -}}
initContainers:
  - name: phaselock-sidecar
    restartPolicy: Always
    {{- include "phaselock.container" . | nindent 4 }}
    args: [sidecar]
    env:
      - { name: PHASELOCK_CONFIG, value: /etc/phaselock/config/sidecar.yaml }
      - &namespace { name: PHASELOCK_POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
      - &account { name: PHASELOCK_POD_ACCOUNT, valueFrom: { fieldRef: { fieldPath: spec.serviceAccountName } } }
      - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
      - { name: PHASELOCK__LISTEN, value: "127.0.0.1:{{ int $sidecar.port }}" }
      - { name: PHASELOCK__ADMIN_LISTEN, value: "[$(POD_IP)]:{{ int $sidecar.adminPort }}" }
      - { name: PHASELOCK__AGENTS, value: '["{{ include "phaselock.agentId" $pod }}"]' }
    ports:
      - { name: phaselock-admin, containerPort: {{ int $sidecar.adminPort }} }
    {{- /* No readiness probe: it would count for the pod, and a broker's outage would unlist every agent. */}}
    {{- include "phaselock.probes" $sidecar.adminPort | nindent 4 }}
    resources: {{ toJson $sidecar.resources }}
    volumeMounts:
      - {{ include "phaselock.socketMount" . }}
      - { name: phaselock-sidecar-config, mountPath: /etc/phaselock/config, readOnly: true }
      - { name: phaselock-sidecar-data, mountPath: /var/lib/phaselock }
      {{- if ($sidecar.redis).secret }}
      - { name: phaselock-sidecar-redis, mountPath: /etc/phaselock/redis, readOnly: true }
      {{- end }}
volumes:
  - {{ include "phaselock.socketVolume" . }}
  - { name: phaselock-sidecar-config, configMap: { name: phaselock-sidecar } }
  - { name: phaselock-sidecar-data, emptyDir: { sizeLimit: {{ quote $sidecar.volumeSize }} } }
  {{- with ($sidecar.redis).secret }}
  - { name: phaselock-sidecar-redis, secret: { secretName: {{ quote . }} } }
  {{- end }}
imagePullSecrets: {{ (include "phaselock.pod" . | fromYaml).imagePullSecrets | default list | toJson }}
agent:
  env:
    - *namespace
    - *account
    - { name: PHASELOCK_SIDECAR, value: "localhost:{{ int $sidecar.port }}" }
    - { name: PHASELOCK_SIDECAR_ID, value: {{ include "phaselock.sidecarId" $pod | quote }} }
    - { name: PHASELOCK_HINT, value: phaselock-agent }
    - { name: SPIFFE_ENDPOINT_SOCKET, value: {{ include "phaselock.socket" . | quote }} }
  volumeMounts:
    - {{ include "phaselock.socketMount" . }}
{{- end }}

{{/* Takes (list TARGET ADDITIONS). Appends to each of TARGET's lists the entries whose names it lacks. */}}
{{- define "phaselock.appendMissing" -}}
{{- $target := first . }}
{{- range $field, $entries := last . }}
  {{- range $entry := $entries }}
    {{- $present := get $target $field | default list }}
    {{- $names := list }}
    {{- range $present }}{{ $names = append $names .name }}{{ end }}
    {{- if not (has $entry.name $names) }}{{ $_ := set $target $field (append $present $entry) }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
For clusters without MutatingAdmissionPolicy. Takes (dict "chart" .Subcharts.phaselock "pod" POD_TEMPLATE_YAML), and
gives that pod template back with the sidecar.
*/}}
{{- define "phaselock.inject" -}}
{{- include "phaselock.checkImageAndDomain" .chart }}
{{- $pod := fromYaml .pod }}
{{- with $pod.Error }}{{ fail (print "phaselock.inject: the pod is not YAML: " .) }}{{ end }}
{{- $additions := include "phaselock.additions" .chart | fromYaml }}
{{- $agent := dict }}
{{- range dig "spec" "containers" list $pod }}
  {{- if eq .name (dig "metadata" "labels" "phaselock/agent" "" $pod | toString) }}{{ $agent = . }}{{ end }}
{{- end }}
{{- if not $agent }}{{ fail "phaselock.inject: the label phaselock/agent must name the agent's container" }}{{ end }}
{{- include "phaselock.appendMissing" (list $agent $additions.agent) }}
{{- include "phaselock.appendMissing" (list $pod.spec (omit $additions "agent")) }}
{{- $grace := add (dig "terminationGracePeriodSeconds" 30 $pod.spec) (include "phaselock.graceSeconds" .chart.Values.sidecar) }}
{{- $_ := set $pod.spec "terminationGracePeriodSeconds" $grace }}
{{- toYaml $pod }}
{{- end }}
