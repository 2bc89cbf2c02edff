{{- $labels := dict "app.kubernetes.io/part-of" "kubectl-fleet" -}}
# Every user's plugin reads the policy, and whether the webhook is installed.
# The right to read the policy outlives a release, as the policy does.
{{- $role := dict "name" "fleet-policy-reader" "namespace" "kubectl-fleet-system" "for" "system:authenticated" "labels" $labels "isKept" true }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-webhook-reader" "for" "system:authenticated" "labels" $labels }}
{{ include "fleet.role" $role }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [fleet-webhook]
    verbs: [get]
{{ include "fleet.binding" $role }}
---
# Bind this to whoever may run `kubectl fleet detach --force`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-force-detach
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
  - apiGroups: [kubectl-fleet.dev]
    resources: [clusters]
    verbs: [force-detach]
---
# A view of the fleet without its credentials. Bind it where the ClusterProfiles are published.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-viewer
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles]
    verbs: [get, list, watch]
---
# For join, rotate, rename, labels and detach. Bind it with a RoleBinding in the registry
# namespace: a ClusterRoleBinding would give away every Secret of the hub.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-operator
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, update, delete]
