# Generated from chart/templates/policy.yaml by generate.sh. Edit that.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-policy
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
data:
  policy.yaml: |
    registryNamespace: vela-system
    mode: enforce
    reservedNames: []
    allowDynamicCredentials: false
    usageRules: []
