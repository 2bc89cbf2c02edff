# Generated from chart/templates/controllers/deployment.yaml by generate.sh. Edit that.
apiVersion: v1
kind: Service
metadata:
  name: fleet-controllers
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/name: fleet-controllers
    app.kubernetes.io/part-of: kubectl-fleet
spec:
  selector:
    app.kubernetes.io/name: fleet-controllers
  ports:
    - name: metrics
      port: 8080
      targetPort: admin
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-controllers
  namespace: kubectl-fleet-system
  labels:
    app.kubernetes.io/name: fleet-controllers
    app.kubernetes.io/part-of: kubectl-fleet
spec:
  # One leads, and the others stand by.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet-controllers
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fleet-controllers
        app.kubernetes.io/part-of: kubectl-fleet
    spec:
      serviceAccountName: fleet-controllers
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
              app.kubernetes.io/name: fleet-controllers
      containers:
        - name: controllers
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
          args:
            - reconcile
          envFrom:
            - secretRef:
                name: fleet-controllers
                optional: true
          ports:
            - name: admin
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
