{{- $labels := merge (dict "app.kubernetes.io/part-of" "kubectl-fleet") .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fleet
  namespace: kubectl-fleet-system
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: kubectl-fleet
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fleet
  namespace: kubectl-fleet-system
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-dashboard
  namespace: kubectl-fleet-system
  labels:
    {{- toYaml (merge (dict) $labels (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  kubectl-fleet.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
