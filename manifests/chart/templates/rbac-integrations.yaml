{{- $seen := list }}
{{- range $entry := include "fleet.entries" . | fromJsonArray }}
{{- range .roles }}
  {{- $labels := dict "app.kubernetes.io/part-of" "kubectl-fleet" "kubectl-fleet.dev/integration" .purpose }}
  {{- $role := dict "name" (print .account "-" .purpose) "namespace" $entry.namespace "for" .account "labels" $labels }}
  {{- if .isClusterWide }}
    {{- $role = dict "name" (list $role.name $entry.namespace | compact | join "-") "for" .account "labels" $labels }}
  {{- end }}
  {{- /* A guard and a publish entry may share an Argo CD. */}}
  {{- if not (has $role $seen) }}
  {{- $seen = append $seen $role }}
---
{{ include "fleet.role" $role }}
  {{- toYaml .rules | replace "NAMESPACE" (quote $entry.namespace) | nindent 2 }}
{{ include "fleet.binding" $role }}
  {{- end }}
{{- end }}
{{- end }}
