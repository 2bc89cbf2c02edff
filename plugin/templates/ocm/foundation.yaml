# On the member: what the operator stands on. Each is made only if absent, and removed only if it
# has these labels.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ namespace }}
  labels: {{ labels }}
---
# No schema, so that it suits every version of the operator.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: klusterlets.operator.open-cluster-management.io
  labels: {{ labels }}
spec:
  group: operator.open-cluster-management.io
  scope: Cluster
  names: {kind: Klusterlet, singular: klusterlet, plural: klusterlets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Cluster, type: string, jsonPath: .spec.clusterName}
        - {name: Mode, type: string, jsonPath: .spec.deployOption.mode}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
