{{- if has "verrazzano" (include "fleet.controllers" . | fromJsonArray) }}
# Namespaces verrazzano-mc and verrazzano-capi must exist first. They are not
# listed, so that removing these manifests never removes a registration.
{{- $role := dict "name" "fleet-controllers-verrazzano" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [list, watch, patch]
  # Not in the Role, which goes with its namespace: a Cluster must still be deletable then.
  - apiGroups: [clusters.verrazzano.io]
    resources: [verrazzanomanagedclusters]
    verbs: [get, list, watch]
  # Each Cluster's kubeconfig is in its own namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [verrazzano-admin-cluster]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [endpoints]
    resourceNames: [kubernetes]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-verrazzano" "namespace" "verrazzano-mc" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [clusters.verrazzano.io]
    resources: [verrazzanomanagedclusters]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [verrazzano-admin-cluster]
    verbs: [update]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-verrazzano" "namespace" "verrazzano-capi" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
{{ include "fleet.binding" $role }}
{{- end }}
