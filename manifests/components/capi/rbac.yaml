# Generated from chart/templates/controllers/capi.yaml by generate.sh. Edit that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-capi
rules:
  # Its UID is the hub's id.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # So that an OCM member keeps its name, and does not join twice.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-capi
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-capi
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
# The policy names the registry namespace, and the namespaces whose Clusters are joined.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-capi
  namespace: kubectl-fleet-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-capi
  namespace: vela-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-capi
  namespace: kubectl-fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-capi
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-capi
  namespace: vela-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-capi
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
