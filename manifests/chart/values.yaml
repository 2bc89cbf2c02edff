image:
  # Required. A released chart names its own.
  repository: ""
  # By default, "v" and the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where the cluster Secrets are. It must exist: the chart neither makes nor removes it.
registryNamespace: vela-system

policy:
  # With false, ConfigMap fleet-policy is yours to make and edit.
  create: true
  mode: enforce
  reservedNames: []
  allowDynamicCredentials: false
  # The webhook is also granted the right to read each rule's resource.
  usageRules: []

# The lists of integrations.yaml. Hooks, rights and controllers follow from them, and each namespace must exist.
integrations:
  # - {kind: argocd, namespace: argocd}
  guard: []
  # - {kind: flux, namespace: flux-system, selector: env=prod, labels: [env]}
  # - {kind: flux, namespace: team-a, selector: team=a, clusterRole: edit, memberNamespaces: [shop]}
  publish: []
  # - {kind: capi, namespace: clusters}
  autoJoin: []

# With Ignore, a write that the webhook does not answer goes through unchecked.
failurePolicy: Fail

# The webhook's Pods.
replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 512Mi
env: []
# The port that the API server dials.
port: 8443
# For probes and metrics. By default 8080, or the one after `port` on the host network.
# adminPort: 8080
# Each replica then needs a node of its own, on which both ports are free.
hostNetwork: false

# Any of capi, gitops, health, inventory, kcp, publish, rotate and verrazzano.
controllers: []
controllerPods:
  replicas: 2
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
    limits:
      memory: 512Mi
  env: []
# Set to false where another tool owns the GitopsCluster CRD.
createGitopsCRD: true

# All Pods.
ipv6: false
nodeSelector: {}
tolerations: []
affinity: {}
# The Pods of each Deployment are spread over these node labels, where possible.
topologyKeys: [kubernetes.io/hostname]
priorityClassName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

# Without it, the webhook makes and renews its own certificates.
certManager:
  enabled: false
  # An issuer of yours that fills in ca.crt, such as a CA issuer.
  issuerRef:
    name: ""
    kind: Issuer
    group: cert-manager.io

# Limits what may connect to the Pods. Each list holds NetworkPolicy peers, and an empty one admits all.
networkPolicy:
  enabled: false
  webhookFrom: []
  metricsFrom:
    - namespaceSelector: {}

# For the Prometheus Operator. The labels are those by which your Prometheus selects these objects.
monitoring:
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  labels: {}
