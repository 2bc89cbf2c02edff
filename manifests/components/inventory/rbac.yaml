# Generated from chart/templates/controllers/inventory.yaml by generate.sh. Edit that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-inventory
rules:
  # Its UID is the hub's id, which marks the rows that this hub may delete.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [list, watch]
  - apiGroups: [internal.open-cluster-management.io]
    resources: [managedclusterinfos]
    verbs: [list, watch]
  - apiGroups: [addon.open-cluster-management.io]
    resources: [managedclusteraddons]
    resourceNames: [search-collector]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-inventory
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-inventory
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
# The policy names the registry namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-inventory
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
  name: fleet-controllers-inventory
  namespace: vela-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-inventory
  namespace: kubectl-fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-inventory
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-inventory
  namespace: vela-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-inventory
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
