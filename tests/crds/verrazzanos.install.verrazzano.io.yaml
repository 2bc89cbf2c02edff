apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verrazzanos.install.verrazzano.io
spec:
  group: install.verrazzano.io
  scope: Namespaced
  names: {kind: Verrazzano, plural: verrazzanos}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, properties: {state: {type: string}}}
