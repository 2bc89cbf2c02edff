apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verrazzanomanagedclusters.clusters.verrazzano.io
spec:
  group: clusters.verrazzano.io
  scope: Namespaced
  names: {kind: VerrazzanoManagedCluster, plural: verrazzanomanagedclusters}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, additionalProperties: {type: string}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
