{{- /* Refuses agent pods in which the agent would have no sidecar, or could reach into it. */}}
{{- if not .Values.templatesOnly }}
{{- $part := dict "root" . "role" "agent-pods" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "phaselock.clusterMetadata" $part | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints: {{- include "phaselock.matchAgentPods" (list . (list "CREATE" "UPDATE")) | nindent 4 }}
  matchConditions:
    {{- /* SPIRE follows the label, so one that is set on a running pod gives identities too. */}}
    - name: sets-the-label
      expression: >-
        has(object.metadata.labels) && "phaselock/agent" in object.metadata.labels && (oldObject == null ||
          oldObject.metadata.?labels[?"phaselock/agent"].orValue("") != object.metadata.labels["phaselock/agent"])
  validations:
    - expression: object.spec.containers.exists(container, container.name == object.metadata.labels["phaselock/agent"])
      message: the label phaselock/agent must name the agent's container
    - expression: >-
        object.spec.?initContainers.orValue([]).exists(container,
          container.name == "phaselock-sidecar" && container.?restartPolicy.orValue("") == "Always")
      message: the pod has no native sidecar named phaselock-sidecar; turn injection on, or use the phaselock.inject template
    - expression: >-
        [object.spec.containers, object.spec.?initContainers.orValue([])].all(containers, containers.all(container,
          container.name == "phaselock-sidecar" ||
          container.?volumeMounts.orValue([]).all(mount, !mount.name.startsWith("phaselock-sidecar-"))))
      message: only the sidecar may mount the phaselock-sidecar-* volumes
    - expression: >-
        !object.spec.?shareProcessNamespace.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostNetwork.orValue(false)
      message: shareProcessNamespace, hostPID and hostNetwork would expose the sidecar
    {{- with (.Values.sidecar.redis).secret }}
    - expression: >-
        object.spec.?volumes.orValue([]).all(volume, volume.name == "phaselock-sidecar-redis" ||
          volume.?secret.?secretName.orValue("") != {{ toJson . }} &&
          volume.?projected.?sources.orValue([]).all(source, source.?secret.?name.orValue("") != {{ toJson . }})) &&
        [object.spec.containers, object.spec.?initContainers.orValue([])].all(containers, containers.all(container,
          container.?env.orValue([]).all(variable, variable.?valueFrom.?secretKeyRef.?name.orValue("") != {{ toJson . }}) &&
          container.?envFrom.orValue([]).all(source, source.?secretRef.?name.orValue("") != {{ toJson . }})))
      message: only the sidecar may use the Secret {{ . }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "phaselock.clusterMetadata" $part | nindent 2 }}
spec:
  policyName: {{ include "phaselock.clusterName" $part }}
  validationActions: [Deny]
{{- end }}
