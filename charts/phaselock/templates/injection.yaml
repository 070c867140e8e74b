{{- if and .Values.injection.enabled (not .Values.templatesOnly) }}
{{- $part := dict "root" . "role" "inject" }}
{{- $served := .Capabilities.APIVersions }}
{{- $version := .Values.injection.apiVersion }}
{{- range list "v1" "v1beta1" }}
  {{- if $served.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = $version | default . }}{{ end }}
{{- end }}
{{- /* Kinds are listed only when Helm talks to a cluster. */}}
{{- if and (not $version) ($served.Has "v1/Pod") }}
  {{- fail "this cluster does not serve MutatingAdmissionPolicy: turn it on, or set injection.enabled=false and use the phaselock.inject template" }}
{{- end }}
{{- $version = $version | default (ternary "v1" "v1beta1" (semverCompare ">=1.36-0" .Capabilities.KubeVersion.Version)) }}
{{- $additions := include "phaselock.additions" . | fromYaml }}
{{- $agent := `object.spec.containers.map(container, container.name).indexOf(object.metadata.labels["phaselock/agent"])` }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata: {{- include "phaselock.clusterMetadata" $part | nindent 2 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints: {{- include "phaselock.matchAgentPods" (list . (list "CREATE")) | nindent 4 }}
  matchConditions:
    - name: names-a-container
      expression: '{{ $agent }} >= 0'
    - name: has-no-sidecar
      expression: '!object.spec.?initContainers.orValue([]).exists(container, container.name == "phaselock-sidecar")'
  variables:
    - name: agent
      expression: '{{ $agent }}'
  mutations:
    {{- include "phaselock.appendMutations" (list "object.spec" `"/spec"` (omit $additions "agent")) | indent 4 }}
    {{- include "phaselock.appendMutations" (list "object.spec.containers[variables.agent]" `"/spec/containers/" + string(variables.agent)` $additions.agent) | indent 4 }}
    {{- /* The sidecar is stopped after the agent, within the same grace period. */}}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/spec/terminationGracePeriodSeconds",
            value: object.spec.?terminationGracePeriodSeconds.orValue(30) + {{ include "phaselock.graceSeconds" .Values.sidecar }}}]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "phaselock.clusterMetadata" $part | nindent 2 }}
spec:
  policyName: {{ include "phaselock.clusterName" $part }}
{{- end }}
