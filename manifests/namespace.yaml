# Generated from chart/templates/namespace.yaml by generate.sh. Edit that.
apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
