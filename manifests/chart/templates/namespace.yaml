{{- /* A release that is stored in this namespace needs it before any of its objects is made. */}}
{{- if ne .Release.Namespace "kubectl-fleet-system" }}
{{- $level := ternary "privileged" "restricted" .Values.hostNetwork }}
apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
    pod-security.kubernetes.io/enforce: {{ $level }}
    pod-security.kubernetes.io/warn: {{ $level }}
  annotations: # For Helm alone.
    # It holds the policy and the controllers' Secrets.
    helm.sh/resource-policy: keep
{{- end }}
