# On the member: the klusterlet operator. The role is made first and removed last, so its
# annotations say whose operator this is for as long as any part of it is there.
{% set manage = ["create", "get", "list", "watch", "update", "patch", "delete"] %}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: klusterlet
  labels: {{ labels }}
  annotations: {{ annotations }}
rules:
  # Its own resource.
  - apiGroups: [operator.open-cluster-management.io]
    resources: [klusterlets]
    verbs: [get, list, watch, update, patch, delete]
  - apiGroups: [operator.open-cluster-management.io]
    resources: [klusterlets/status]
    verbs: [update, patch]
  # What it makes for the agents.
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts, configmaps]
    verbs: {{ manage }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: {{ manage }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: {{ manage }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: {{ manage }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    verbs: {{ manage }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, roles]
    verbs: [bind, escalate]
  # The agents' Secrets, and no others.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, update, delete]
    resourceNames:
      - bootstrap-hub-kubeconfig
      - hub-kubeconfig-secret
      - external-managed-kubeconfig
      - external-managed-kubeconfig-agent
      - external-managed-kubeconfig-registration
      - external-managed-kubeconfig-work
      - open-cluster-management-image-pull-credentials
  # It lifts the agent's finalizers when the Klusterlet goes.
  - apiGroups: [work.open-cluster-management.io]
    resources: [appliedmanifestworks]
    verbs: [list, update, patch]
  # Running as a controller: replica count, leadership, events, and guarding its own port.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: klusterlet
  namespace: {{ namespace }}
  labels: {{ labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: klusterlet
  labels: {{ labels }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: klusterlet
subjects:
  - kind: ServiceAccount
    name: klusterlet
    namespace: {{ namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: klusterlet
  namespace: {{ namespace }}
  labels: {{ labels }}
spec:
  replicas: 1
  selector:
    matchLabels: {app: klusterlet}
  template:
    metadata:
      labels: {app: klusterlet}
    spec:
      serviceAccountName: klusterlet
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tmpdir, emptyDir: {}}
      containers:
        - name: klusterlet
          image: {{ release.registry }}/registration-operator:{{ release.version }}
          args: [/registration-operator, klusterlet]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            - {name: tmpdir, mountPath: /tmp}
          resources:
            requests: {cpu: 2m, memory: 16Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{% for probe in ["livenessProbe", "readinessProbe"] %}
          {{ probe }}:
            httpGet: {scheme: HTTPS, port: 8443, path: /healthz}
            initialDelaySeconds: 2
{% endfor %}
