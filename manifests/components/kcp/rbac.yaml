# Generated from chart/templates/controllers/kcp.yaml by generate.sh. Edit that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controllers-kcp
rules:
  # `patch` is for the finalizer, and the annotation that says where to clean up.
  - apiGroups: [operator.open-cluster-management.io]
    resources: [clustermanagers]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ca-bundle-configmap]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [cluster-manager-registration-webhook, cluster-manager-work-webhook]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controllers-kcp
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: fleet-controllers-kcp
subjects:
  - kind: ServiceAccount
    name: fleet-controllers
    namespace: kubectl-fleet-system
