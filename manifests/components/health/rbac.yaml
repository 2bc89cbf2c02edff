# Generated from chart/templates/controllers/health.yaml by generate.sh. Edit that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-health
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-health
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-health
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
# The policy names the registry namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-health
  namespace: kubectl-fleet-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleet-policy]
    verbs: [list, watch]
---
# Every user's plugin reads whether the verdicts are up to date.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-health-reader
  namespace: kubectl-fleet-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleet-controllers]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controllers-health
  namespace: vela-system
rules:
  # `get` and `update` are for a member's new CA.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, patch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-health
  namespace: kubectl-fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-health
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-health-reader
  namespace: kubectl-fleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-health-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controllers-health
  namespace: vela-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-controllers-health
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
