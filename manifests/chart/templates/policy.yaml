{{- if .Values.policy.create }}
{{- $integrations := include "fleet.integrations" .Values.integrations }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-policy
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
  annotations: # For Helm alone.
    # Kept, since the plugin finds the clusters by it.
    helm.sh/resource-policy: keep
    # Tells the next upgrade whether the policy was edited by hand.
    kubectl-fleet.dev/policy-checksum: {{ print (include "fleet.policy" .) $integrations | sha256sum | quote }}
data:
  policy.yaml: |
    {{- include "fleet.policy" . | trim | nindent 4 }}
  {{- with $integrations }}
  integrations.yaml: |
    {{- trim . | nindent 4 }}
  {{- end }}
{{ end }}
