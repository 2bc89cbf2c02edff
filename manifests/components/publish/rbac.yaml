# Generated from chart/templates/controllers/publish.yaml by generate.sh. Edit that.
# The rights in the namespaces that are published to depend on integrations.yaml, and are not here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-publish
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-publish
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-publish
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
# The policy names the registry namespace, and the namespaces to publish to.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-publish
  namespace: kubectl-fleet-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-publish
  namespace: vela-system
rules:
  # `patch` is for the annotation that records a cluster's copies and their limits.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-publish
  namespace: kubectl-fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-publish
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-publish
  namespace: vela-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-publish
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
