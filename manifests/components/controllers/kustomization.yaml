# The process that runs the controllers. List it before the component of any controller.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - deployment.yaml
