{{- $controllers := include "fleet.controllers" . | fromJsonArray }}
{{- if $controllers }}
{{- $pod := dict "Values" .Values "name" "fleet-controllers" }}
{{- $env := .Values.controllerPods.env }}
{{- if .Values.ipv6 }}
  {{- $env = prepend $env (dict "name" "FLEET_ADMIN_LISTEN" "value" "[::]:8080") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleet.metadata" "fleet-controllers" | nindent 2 }}
spec:
  # One leads, and the others stand by.
  replicas: {{ .Values.controllerPods.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-controllers
  template:
    metadata:
      {{- include "fleet.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "fleet.podSpec" $pod | nindent 6 }}
      containers:
        - name: controllers
          {{- include "fleet.container" . | nindent 10 }}
          args:
            - reconcile
            {{- range $controllers }}
            - --controllers={{ . }}
            {{- end }}
          envFrom:
            - secretRef:
                name: fleet-controllers
                optional: true
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 5
          resources:
            {{- toYaml .Values.controllerPods.resources | nindent 12 }}
      {{- if has "kcp" $controllers }}
          volumeMounts:
            - name: kcp
              mountPath: /etc/fleet/kcp
              readOnly: true
      volumes:
        - name: kcp
          secret:
            secretName: fleet-kcp
            optional: true
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleet.metadata" "fleet-controllers" | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: fleet-controllers
  ports:
    - name: metrics
      port: 8080
      targetPort: admin
{{- end }}
