# Generated from chart/templates/rbac.yaml by generate.sh. Edit that.
# What `fleet-webhook serve` may do. It cannot write a cluster or anything that uses one.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-webhook
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
  # What may use a cluster.
  - apiGroups: [core.oam.dev]
    resources: [applications, policies, workflows, resourcetrackers]
    verbs: [get, list, watch]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [list, watch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-webhook
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-webhook
subjects:
  - kind: ServiceAccount
    name: fleet-webhook
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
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
---
# For protections, the guard on the namespace and the expiry metric. The server asks for
# metadata only, but RBAC has no narrower verb.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-webhook-registry
  namespace: vela-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-webhook
subjects:
  - kind: ServiceAccount
    name: fleet-webhook
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-webhook-registry
  namespace: vela-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-webhook-registry
subjects:
  - kind: ServiceAccount
    name: fleet-webhook
    namespace: kubectl-fleet-system
