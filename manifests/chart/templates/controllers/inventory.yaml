{{- if has "inventory" (include "fleet.controllers" . | fromJsonArray) }}
{{- $role := dict "name" "fleet-controllers-inventory" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # Its UID is the hub's id, which marks the rows that this hub may delete.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [list, watch]
  - apiGroups: [internal.open-cluster-management.io]
    resources: [managedclusterinfos]
    verbs: [list, watch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons]
    resourceNames: [search-collector]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
---
# The policy names the registry namespace.
{{- $role = dict "name" "fleet-controllers-inventory" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-inventory" "namespace" .Values.registryNamespace "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
{{- end }}
