# On the member: what the operator needs to start the agent.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ namespace }}
  labels: {{ labels }}
---
apiVersion: v1
kind: Secret
metadata:
  name: bootstrap-hub-kubeconfig
  namespace: {{ namespace }}
  labels: {{ labels }}
type: Opaque
data:
  kubeconfig: {{ kubeconfig }}
---
apiVersion: operator.open-cluster-management.io/v1
kind: Klusterlet
metadata:
  name: klusterlet
  labels: {{ labels }}
  annotations: {{ annotations }}
spec:
  clusterName: {{ cluster }}
  namespace: {{ namespace }}
  deployOption:
    mode: {{ release.mode }}
  imagePullSpec: {{ release.registry }}/registration-operator:{{ release.version }}
  registrationImagePullSpec: {{ release.registry }}/registration:{{ release.version }}
  workImagePullSpec: {{ release.registry }}/work:{{ release.version }}
