apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterworkspaces.tenancy.kcp.dev
spec:
  group: tenancy.kcp.dev
  scope: Cluster
  names: {kind: ClusterWorkspace, plural: clusterworkspaces}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
