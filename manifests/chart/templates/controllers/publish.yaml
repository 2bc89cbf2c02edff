{{- if has "publish" (include "fleet.controllers" . | fromJsonArray) }}
# The rights in the namespaces that are published to depend on integrations.yaml, and are not here.
{{- $role := dict "name" "fleet-controllers-publish" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [get, list, watch]
  # Its UID is the hub's id, which marks the teams' accounts on members.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Whether there is a webhook to wait for before a copy is deleted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [fleet-webhook]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
# The policy names the registry namespace, and the namespaces to publish to.
{{- $role = dict "name" "fleet-controllers-publish" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [get, list, watch]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-publish" "namespace" .Values.registryNamespace "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # `patch` is for the annotation that records a cluster's copies and their limits.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
{{ include "fleet.binding" $role }}
{{- end }}
