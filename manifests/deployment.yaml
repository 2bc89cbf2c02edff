# Generated from chart/templates/deployment.yaml by generate.sh. Edit that.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/name: fleet-webhook
    app.kubernetes.io/part-of: kubectl-fleet
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/name: fleet-webhook
    app.kubernetes.io/part-of: kubectl-fleet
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
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-webhook
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/name: fleet-webhook
    app.kubernetes.io/part-of: kubectl-fleet
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fleet-webhook
        app.kubernetes.io/part-of: kubectl-fleet
    spec:
      serviceAccountName: fleet-webhook
      enableServiceLinks: false
      # No user is named by default: the image has a numeric one, and OpenShift assigns its own.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: "kubernetes.io/hostname"
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: fleet-webhook
      # The drain delay, then the longest review.
      terminationGracePeriodSeconds: 40
      containers:
        - name: webhook
          image: fleet-webhook
          imagePullPolicy: IfNotPresent
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [serve]
          ports:
            - name: https
              containerPort: 8443
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
          # The defaults are enough for 10,000 Applications and a large batch of detaches.
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
