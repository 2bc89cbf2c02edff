# Generated from chart/templates/controllers/verrazzano.yaml by generate.sh. Edit that.
# Namespaces verrazzano-mc and verrazzano-capi must exist first. They are not
# listed, so that removing these manifests never removes a registration.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-verrazzano
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-verrazzano
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-verrazzano
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-verrazzano
  namespace: verrazzano-mc
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-verrazzano
  namespace: verrazzano-capi
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-verrazzano
  namespace: verrazzano-mc
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-verrazzano
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-verrazzano
  namespace: verrazzano-capi
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-verrazzano
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
