# The registry namespace (vela-system here) must exist first. It is not listed,
# so that removing these manifests never removes a credential.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - policy.yaml
  - rbac.yaml
  - rbac-users.yaml
  - deployment.yaml
  - webhooks.yaml
