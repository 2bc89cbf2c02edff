{{/* As a JSON list, each entry's namespace with what files/integrations.yaml says that it needs. */}}
{{- define "fleet.entries" -}}
{{- $needs := (.Files.Get "files/integrations.yaml" | fromYaml).entries }}
{{- $all := list }}
{{- range $list, $entries := .Values.integrations }}
  {{- $kinds := get $needs $list }}
  {{- range $entries }}
    {{- if not (hasKey $kinds .kind) }}
      {{- fail (printf "in integrations.%s, the kind must be %s" $list (keys $kinds | sortAlpha | join " or ")) }}
    {{- end }}
    {{- $all = append $all (merge (dict "namespace" .namespace) (get $kinds .kind)) }}
  {{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* As a JSON list, the controllers that were chosen and those that the integrations need. */}}
{{- define "fleet.controllers" -}}
{{- $names := .Values.controllers | default list }}
{{- range include "fleet.entries" . | fromJsonArray }}{{ $names = append $names .controller }}{{ end }}
{{- $names | compact | uniq | sortAlpha | toJson }}
{{- end }}

{{/* The text of integrations.yaml, or nothing if there is no entry. Takes its lists. */}}
{{- define "fleet.integrations" -}}
{{- range $name, $entries := . }}
{{- if $entries }}
{{- dict $name $entries | toYaml }}
{{ end }}
{{- end }}
{{- end }}
