{{/* A value as a CEL literal. CEL wants a literal's members to be of one type, hence dyn(). */}}
{{- define "phaselock.cel" -}}
{{- $members := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $members = append $members (printf "%s: dyn(%s)" (toJson $key) (include "phaselock.cel" $value)) }}
  {{- end }}
  {{- printf "{%s}" (join ", " $members) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $members = append $members (printf "dyn(%s)" (include "phaselock.cel" .)) }}{{ end }}
  {{- printf "[%s]" (join ", " $members) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{/* "phaselock.appendMissing" as mutations. Takes (list TARGET POINTER ADDITIONS), the first two in CEL. */}}
{{- define "phaselock.appendMutations" -}}
{{- $target := index . 0 }}
{{- $pointer := index . 1 }}
{{- range $field, $entries := last . }}
{{- if $entries }}
- patchType: JSONPatch
  jsonPatch:
    expression: >-
      ({{ $target }}.?{{ $field }}.orValue([]).size() > 0 ? [] :
        [JSONPatch{op: "add", path: {{ $pointer }} + "/{{ $field }}", value: []}]) +
      {{ include "phaselock.cel" $entries }}
        .filter(entry, !{{ $target }}.?{{ $field }}.orValue([]).exists(present, present.name == entry.name))
        .map(entry, JSONPatch{op: "add", path: {{ $pointer }} + "/{{ $field }}/-", value: entry})
{{- end }}
{{- end }}
{{- end }}
