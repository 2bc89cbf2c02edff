{{- if has "rotate" .Values.controllers }}
# The UID of kube-system is the hub's id, and accounts on members are named after it. Every
# user may read it, so that the controller knows the tokens that any of them mints.
{{- $role := dict "name" "fleet-hub-id-reader" "for" "system:authenticated" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
# The policy names the registry namespace.
{{- $role = dict "name" "fleet-controllers-rotate" "namespace" "kubectl-fleet-system" "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-controllers-rotate" "namespace" .Values.registryNamespace "for" "fleet-controllers" }}
{{ include "fleet.role" $role }}
  # `delete` is for the empty Secret with which an unfinished rename holds a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, update, delete]
{{ include "fleet.binding" $role }}
{{- end }}
