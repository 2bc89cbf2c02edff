# Each version keeps only its own spelling of "the control plane is ready".
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Cluster, plural: clusters}
  versions:
    - name: v1beta1
      served: true
      storage: false
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {paused: {type: boolean}}}
            status:
              type: object
              properties:
                phase: {type: string}
                controlPlaneReady: {type: boolean}
    - name: v1beta2
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {paused: {type: boolean}}}
            status:
              type: object
              properties:
                phase: {type: string}
                initialization:
                  type: object
                  properties:
                    controlPlaneInitialized: {type: boolean}
