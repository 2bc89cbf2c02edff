{{- $labels := dict "app.kubernetes.io/part-of" "kubectl-fleet" -}}
# What `fleet-webhook serve` may do. It cannot write a cluster or anything that uses one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  annotations: # For Helm alone.
    # Pods drain for some seconds after an uninstall, and the next release's Service may send to
    # them. Their tokens would not be valid for a new account, so they would refuse each detach.
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
---
{{- $role := dict "name" "fleet-webhook" "for" "fleet-webhook" "labels" $labels }}
{{ include "fleet.role" $role }}
  # What may use a cluster.
  - apiGroups: [core.oam.dev]
    resources: [applications, policies, workflows, resourcetrackers]
    verbs: [get, list, watch]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [list, watch]
  {{- range .Values.policy.usageRules }}
  - apiGroups: [{{ .group | default "" | quote }}]
    resources: [{{ .resource | quote }}]
    verbs: [get, list, watch]
  {{- end }}
  # Which clusters a Secret would hide, or the deletion of their CRD would remove.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [list]
  # A usage rule's CRD, while it is too new for discovery.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  # Whether the requester may force a detach, or request a token.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To record who changed a cluster, and to report a broken policy.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Its own caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [fleet-webhook]
    verbs: [get, list, watch, patch]
{{ include "fleet.binding" $role }}
---
{{- $role = dict "name" "fleet-webhook" "namespace" "kubectl-fleet-system" "for" "fleet-webhook" "labels" $labels }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleet-webhook-tls]
    verbs: [get, list, watch, update]
  # RBAC cannot limit a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
{{ include "fleet.binding" $role }}
---
# For protections, the guard on the namespace and the expiry metric. The server asks for
# metadata only, but RBAC has no narrower verb.
{{- $role = dict "name" "fleet-webhook-registry" "namespace" .Values.registryNamespace "for" "fleet-webhook" "labels" $labels }}
{{ include "fleet.role" $role }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
{{ include "fleet.binding" $role }}
