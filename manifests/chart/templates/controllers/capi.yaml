{{- if has "capi" (include "fleet.controllers" . | fromJsonArray) }}
{{- $role := dict "name" "fleet-controllers-capi" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # Its UID is the hub's id.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # So that an OCM member keeps its name, and does not join twice.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [get, list]
{{ include "fleet.binding" $role }}
---
# The policy names the registry namespace, and the namespaces whose Clusters are joined.
{{- $role = dict "name" "fleet-controllers-capi" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-capi" "namespace" .Values.registryNamespace "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, update, delete]
{{ include "fleet.binding" $role }}
{{- end }}
