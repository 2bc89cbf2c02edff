{{/* A role up to its rules. Takes its name, and optionally a namespace, labels and isKept. Without a namespace it is a ClusterRole. */}}
{{- define "fleet.role" -}}
{{ include "fleet.rbacHead" (list . "") }}
rules:
{{- end }}

{{/* The binding of that role. "for" names one of our ServiceAccounts, or else a group that begins with "system:". */}}
{{- define "fleet.binding" -}}
---
{{ include "fleet.rbacHead" (list . "Binding") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ if .namespace }}Role{{ else }}ClusterRole{{ end }}
  name: {{ .name }}
subjects:
  {{- if hasPrefix "system:" .for }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ .for }}
  {{- else }}
  - kind: ServiceAccount
    name: {{ .for }}
    namespace: kubectl-fleet-system
  {{- end }}
{{- end }}

{{/* What a role and its binding share. Takes the role, and the end of the kind. */}}
{{- define "fleet.rbacHead" -}}
{{- $role := first . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $role.namespace }}Role{{ else }}ClusterRole{{ end }}{{ last . }}
metadata:
  name: {{ $role.name }}
  {{- with $role.namespace }}
  namespace: {{ toYaml . }}
  {{- end }}
  {{- if $role.isKept }}
  annotations: # For Helm alone.
    helm.sh/resource-policy: keep
  {{- end }}
  {{- with $role.labels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
