{{- if has "kcp" (include "fleet.controllers" . | fromJsonArray) }}
{{- $role := dict "name" "fleet-controllers-kcp" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # `patch` is for the finalizer, and the annotation that says where to clean up.
  - apiGroups: [operator.open-cluster-management.io]
    resources: [clustermanagers]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ca-bundle-configmap]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [cluster-manager-registration-webhook, cluster-manager-work-webhook]
    verbs: [get, list, watch]
{{ include "fleet.binding" $role }}
{{- end }}
