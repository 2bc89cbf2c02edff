{{- $pod := dict "Values" .Values "name" "fleet-webhook" }}
{{- $host := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
{{- $env := list }}
{{- if or .Values.ipv6 (ne (int .Values.port) 8443) }}
  {{- $env = append $env (dict "name" "FLEET_LISTEN" "value" (printf "%s:%d" $host (int .Values.port))) }}
{{- end }}
{{- if or .Values.ipv6 (ne (int (include "fleet.adminPort" $)) 8080) }}
  {{- $env = append $env (dict "name" "FLEET_ADMIN_LISTEN" "value" (printf "%s:%d" $host (int (include "fleet.adminPort" $)))) }}
{{- end }}
{{- if .Values.certManager.enabled }}
  {{- $env = append $env (dict "name" "FLEET_TLS_CERT_FILE" "value" "/etc/fleet/tls/tls.crt") }}
  {{- $env = append $env (dict "name" "FLEET_TLS_KEY_FILE" "value" "/etc/fleet/tls/tls.key") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleet.metadata" "fleet-webhook" | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      {{- if .Values.hostNetwork }}
      # A new Pod may have to wait for an old one to free its node's ports.
      maxSurge: 0
      maxUnavailable: 1
      {{- else }}
      maxSurge: 1
      maxUnavailable: 0
      {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-webhook
  template:
    metadata:
      {{- include "fleet.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "fleet.podSpec" $pod | nindent 6 }}
      # The drain delay, then the longest review.
      terminationGracePeriodSeconds: 40
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - name: webhook
          {{- include "fleet.container" . | nindent 10 }}
          args: [serve]
          {{- with concat $env .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ .Values.port }}
            - name: admin
              containerPort: {{ include "fleet.adminPort" . }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
          # The defaults are enough for 10,000 Applications and a large batch of detaches.
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
      {{- if .Values.certManager.enabled }}
          volumeMounts:
            - name: tls
              mountPath: /etc/fleet/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: fleet-webhook-issued
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleet.metadata" "fleet-webhook" | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: fleet-webhook
  # The targets are names, so old and new Pods both serve while a port changes.
  ports:
    - name: https
      port: 8443
      targetPort: https
    - name: metrics
      port: 8080
      targetPort: admin
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fleet.metadata" "fleet-webhook" | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-webhook
