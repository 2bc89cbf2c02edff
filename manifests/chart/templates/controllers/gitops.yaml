{{- if has "gitops" (include "fleet.controllers" . | fromJsonArray) }}
{{- $role := dict "name" "fleet-controllers-gitops" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [gitops.weave.works]
    resources: [gitopsclusters]
    verbs: [list, watch, patch]
  - apiGroups: [gitops.weave.works]
    resources: [gitopsclusters/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # A GitopsCluster in any namespace may name any Secret beside it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
{{ include "fleet.binding" $role }}
{{- end }}
