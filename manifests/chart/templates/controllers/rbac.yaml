{{- if (include "fleet.controllers" . | fromJsonArray) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-controllers
  namespace: kubectl-fleet-system
---
{{- $role := dict "name" "fleet-controllers" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleet-controllers]
    verbs: [get, list, watch, update]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{ include "fleet.binding" $role }}
{{- end }}
