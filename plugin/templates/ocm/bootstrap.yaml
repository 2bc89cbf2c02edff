# On the hub: the identity with which one agent asks to join. The account comes first, since
# removing it is what ends the token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ name }}
  namespace: {{ namespace }}
  labels: {{ labels }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ name }}
  labels: {{ labels }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ name }}
subjects:
  - kind: ServiceAccount
    name: {{ name }}
    namespace: {{ namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ name }}
  labels: {{ labels }}
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
  # Without `create`, the operator reports the identity as unauthorized.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [create, get, list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersets/join]
    resourceNames: [default]
    verbs: [create]
