# What each entry of a hub's integrations.yaml needs. Both the chart and `kubectl fleet install` read this.

# By list and kind. A role is named ACCOUNT-PURPOSE and is in the entry's namespace, or else it is
# cluster-wide and named ACCOUNT-PURPOSE-NAMESPACE. A resource name NAMESPACE stands for that namespace.
# The entry `workloads` has no namespace, and its role is ACCOUNT-PURPOSE.
entries:
  guard:
    argocd:
      hooks: [argocd.kubectl-fleet.dev, copies.kubectl-fleet.dev, draining.kubectl-fleet.dev]
      roles:
        - &read-argocds-users
          account: fleet-webhook
          purpose: argocd
          isClusterWide: true
          rules:
            - {apiGroups: [argoproj.io], resources: [applications, applicationsets], verbs: [list, watch]}
            # In a ClusterRole, since a terminating namespace loses its Roles.
            - &get-namespace {apiGroups: [""], resources: [namespaces], resourceNames: [NAMESPACE], verbs: [get]}
        - &read-argocds-clusters
          account: fleet-webhook
          purpose: argocd
          rules:
            - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    workloads:
      hooks: [workloads.kubectl-fleet.dev, workload-crds.kubectl-fleet.dev, workload-namespaces.kubectl-fleet.dev]
      roles:
        - account: fleet-webhook
          purpose: workloads
          isClusterWide: true
          rules:
            - {apiGroups: [argoproj.io], resources: [applications, applicationsets], verbs: [get, list, watch]}
            - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [list]}
            - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list]}
            - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list]}
            - {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters], verbs: [get]}
            - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  publish:
    argocd:
      controller: publish
      hooks: [copies.kubectl-fleet.dev, draining.kubectl-fleet.dev]
      roles:
        - *read-argocds-users
        - *read-argocds-clusters
        - account: fleet-controllers
          purpose: argocd
          rules: &write-secrets
            - {apiGroups: [""], resources: [secrets], verbs: &write [get, list, watch, create, patch, update, delete]}
    flux:
      controller: publish
      hooks: [copies.kubectl-fleet.dev]
      roles:
        - {account: fleet-webhook, purpose: flux, isClusterWide: true, rules: [*get-namespace]}
        - account: fleet-webhook
          purpose: flux
          rules:
            - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [list, watch]}
            - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list, watch]}
        - {account: fleet-controllers, purpose: flux, rules: *write-secrets}
    clusterprofile:
      controller: publish
      hooks: []
      roles:
        - account: fleet-controllers
          purpose: clusterprofile
          rules:
            - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles], verbs: *write}
            - {apiGroups: [multicluster.x-k8s.io], resources: [clusterprofiles/status], verbs: [patch, update]}
  autoJoin:
    capi:
      controller: capi
      hooks: []
      roles:
        - account: fleet-controllers
          purpose: autojoin
          rules:
            - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
            - {apiGroups: [""], resources: [secrets], verbs: [get]}

# Each is added to the validating configuration, for the namespaces of the entries that name it.
# One with rules of its own is for every namespace.
hooks:
  argocd.kubectl-fleet.dev:
    objectSelector:
      matchLabels:
        argocd.argoproj.io/secret-type: cluster
      matchExpressions:
        - {key: kubectl-fleet.dev/copy-of, operator: DoesNotExist}
  copies.kubectl-fleet.dev:
    objectSelector:
      matchExpressions:
        - {key: kubectl-fleet.dev/copy-of, operator: Exists}
    # A new copy or a renewal must not wait for the webhook. The controller's other writes are judged.
    matchConditions:
      - name: is-not-our-renewal
        expression: >-
          request.userInfo.username != 'system:serviceaccount:kubectl-fleet-system:fleet-controllers'
          || request.operation == 'DELETE'
          || request.operation == 'UPDATE' && object.metadata.labels != oldObject.metadata.labels
  draining.kubectl-fleet.dev:
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig: &workloads
      service: {name: fleet-webhook, namespace: kubectl-fleet-system, port: 8443, path: /validate/workloads}
    rules:
      - {apiGroups: [argoproj.io], apiVersions: [v1alpha1], resources: [applications], operations: [CREATE], scope: Namespaced}
  workloads.kubectl-fleet.dev:
    clientConfig: *workloads
    rules:
      - {apiGroups: [argoproj.io], apiVersions: ["*"], resources: [applications, applicationsets], operations: [DELETE], scope: Namespaced}
      - {apiGroups: [kustomize.toolkit.fluxcd.io], apiVersions: ["*"], resources: [kustomizations], operations: [DELETE], scope: Namespaced}
      - {apiGroups: [helm.toolkit.fluxcd.io], apiVersions: ["*"], resources: [helmreleases], operations: [DELETE], scope: Namespaced}
      - {apiGroups: [core.oam.dev], apiVersions: ["*"], resources: [applications], operations: [DELETE], scope: Namespaced}
      - {apiGroups: [work.open-cluster-management.io], apiVersions: ["*"], resources: [manifestworks], operations: [DELETE], scope: Namespaced}
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [clusters], operations: [DELETE], scope: Namespaced}
  workload-crds.kubectl-fleet.dev:
    clientConfig: *workloads
    rules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions], operations: [DELETE], scope: Cluster}
    matchConditions:
      - name: defines-what-deploys
        expression: >-
          oldObject.metadata.name in ['applications.argoproj.io', 'applicationsets.argoproj.io',
          'kustomizations.kustomize.toolkit.fluxcd.io', 'helmreleases.helm.toolkit.fluxcd.io', 'applications.core.oam.dev',
          'manifestworks.work.open-cluster-management.io', 'clusters.cluster.x-k8s.io']
  # It fails open, or an outage would keep every namespace. What is in one is judged again as it is deleted.
  workload-namespaces.kubectl-fleet.dev:
    failurePolicy: Ignore
    timeoutSeconds: 10
    clientConfig: *workloads
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [namespaces], operations: [DELETE], scope: Cluster}

everyHook:
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 30
  clientConfig:
    service: {name: fleet-webhook, namespace: kubectl-fleet-system, port: 8443, path: /validate/integrations}
  rules:
    - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, UPDATE, DELETE], scope: Namespaced}
