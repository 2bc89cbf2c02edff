{{- if has "health" (include "fleet.controllers" . | fromJsonArray) }}
{{- $role := dict "name" "fleet-controllers-health" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [list, watch, patch]
{{ include "fleet.binding" $role }}
---
# The policy names the registry namespace.
{{- $role = dict "name" "fleet-controllers-health" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
---
# Every user's plugin reads whether the verdicts are up to date.
{{- $role = dict "name" "fleet-health-reader" "namespace" "kubectl-fleet-system" "for" "system:authenticated" }}
{{ include "fleet.role" $role }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleet-controllers]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-health" "namespace" .Values.registryNamespace "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # `get` and `update` are for a member's new CA.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch, update]
{{ include "fleet.binding" $role }}
{{- end }}
