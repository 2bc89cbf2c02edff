# Generated from chart/templates/controllers/gitops.yaml by generate.sh. Edit that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-gitops
rules:
  - apiGroups: [gitops.weave.works]
    resources: [gitopsclusters]
    verbs: [list, watch, patch]
  - apiGroups: [gitops.weave.works]
    resources: [gitopsclusters/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # A GitopsCluster in any namespace may name any Secret beside it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-gitops
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-gitops
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
