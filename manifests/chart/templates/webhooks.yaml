# The hooks fail closed, so each selects as little as it can: an outage blocks changes to clusters
# and nothing else. The two Secret selectors are disjoint, which makes one call a phase.
# No caBundle is set, so an upgrade leaves the one that the server or cert-manager filled in.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: fleet-webhook
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
  annotations:
    # Or AKS adds to each namespaceSelector, and the next server-side apply conflicts.
    admissions.enforcer/disabled: "true"
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: kubectl-fleet-system/fleet-webhook
    {{- end }}
webhooks:
  # First, or it would also be called for each Secret that the next hook labels.
  - name: clusters.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/mutate" 10) }}
    {{- include "fleet.hookSecrets" "[CREATE, UPDATE]" }}
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ toYaml .Values.registryNamespace }}
    objectSelector:
      matchExpressions:
        - key: cluster.core.oam.dev/cluster-credential-type
          operator: Exists
  - name: requested-clusters.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/mutate" 10) }}
    {{- include "fleet.hookSecrets" "[CREATE, UPDATE]" }}
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ toYaml .Values.registryNamespace }}
    objectSelector:
      matchLabels:
        kubectl-fleet.dev/cluster: "true"
      matchExpressions:
        - key: cluster.core.oam.dev/cluster-credential-type
          operator: DoesNotExist
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: fleet-webhook
  labels:
    app.kubernetes.io/part-of: kubectl-fleet
  annotations:
    # Or AKS adds to each namespaceSelector, and the next server-side apply conflicts.
    admissions.enforcer/disabled: "true"
    {{- if .Values.certManager.enabled }}
    cert-manager.io/inject-ca-from: kubectl-fleet-system/fleet-webhook
    {{- end }}
# Permitting a detach takes a list of all that could use the cluster, hence the long timeouts.
webhooks:
  - name: clusters.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 30) }}
    {{- include "fleet.hookSecrets" "[CREATE, UPDATE, DELETE]" }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ toYaml .Values.registryNamespace }}
    objectSelector:
      matchExpressions:
        - key: cluster.core.oam.dev/cluster-credential-type
          operator: Exists
  - name: requested-clusters.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 30) }}
    {{- include "fleet.hookSecrets" "[CREATE, UPDATE, DELETE]" }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ toYaml .Values.registryNamespace }}
    objectSelector:
      matchLabels:
        kubectl-fleet.dev/cluster: "true"
      matchExpressions:
        - key: cluster.core.oam.dev/cluster-credential-type
          operator: DoesNotExist
  - name: managed-clusters.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 30) }}
    rules:
      - apiGroups: [cluster.open-cluster-management.io]
        apiVersions: [v1]
        resources: [managedclusters]
        operations: [CREATE, UPDATE, DELETE]
        scope: Cluster
    # OCM's own updates (status, taints, finalizers, labels) never come here.
    matchConditions:
      - name: concerns-a-rule
        expression: >-
          {{- include "fleet.concernsARule" . | nindent 10 }}
  # Only for the record of who changed what, so it alone fails open.
  - name: managed-cluster-record.kubectl-fleet.dev
    {{- include "fleet.hook" (list (dict "Values" (dict "failurePolicy" "Ignore")) "/validate" 2) }}
    rules:
      - apiGroups: [cluster.open-cluster-management.io]
        apiVersions: [v1]
        resources: [managedclusters]
        operations: [UPDATE]
        scope: Cluster
    matchConditions:
      - name: concerns-no-rule
        expression: >-
          !({{ include "fleet.concernsARule" . | indent 10 | trim }})
      - name: relabels-or-protects
        expression: >-
          !request.userInfo.username.startsWith('system:serviceaccount:open-cluster-management')
          && (object.metadata.?labels != oldObject.metadata.?labels
          || object.metadata.?annotations[?'kubectl-fleet.dev/protected'] != oldObject.metadata.?annotations[?'kubectl-fleet.dev/protected'])
  - name: registry.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 30) }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [DELETE]
        scope: Cluster
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ toYaml .Values.registryNamespace }}
  - name: managed-cluster-crd.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 30) }}
    rules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        resources: [customresourcedefinitions]
        operations: [DELETE]
        scope: Cluster
    matchConditions:
      - name: defines-managed-clusters
        expression: oldObject.metadata.name == 'managedclusters.cluster.open-cluster-management.io'
  # The API server itself lets through every other Secret, and everyone who may request the token.
  - name: token-secrets.kubectl-fleet.dev
    {{- include "fleet.hook" (list $ "/validate" 10) }}
    {{- include "fleet.hookSecrets" "[CREATE, UPDATE]" }}
    matchConditions:
      - name: grants-a-forbidden-token
        expression: >-
          object.?type.orValue('') == 'kubernetes.io/service-account-token'
          && [object.metadata.?annotations[?'kubernetes.io/service-account.name'].orValue('')].all(account,
          (request.operation == 'CREATE' || account != oldObject.metadata.?annotations[?'kubernetes.io/service-account.name'].orValue(''))
          && (request.userInfo.username == 'system:serviceaccount:kubectl-fleet-system:fleet-controllers'
          || request.namespace == '{{ .Values.registryNamespace }}'
          && !authorizer.group('').resource('serviceaccounts').subresource('token').namespace(request.namespace).name(account).check('create').allowed()))
  {{- $integrations := .Files.Get "files/integrations.yaml" | fromYaml }}
  {{- range $name, $hook := $integrations.hooks }}
    {{- $namespaces := list }}
    {{- range include "fleet.entries" $ | fromJsonArray }}
      {{- if has $name .hooks }}{{ $namespaces = append $namespaces (.namespace | default "") }}{{ end }}
    {{- end }}
    {{- with $namespaces | uniq | sortAlpha }}
  - name: {{ $name }}
    {{- merge (deepCopy $hook) (dict "failurePolicy" $.Values.failurePolicy) $integrations.everyHook | toYaml | nindent 4 }}
    {{- if not $hook.rules }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
    {{- end }}
    {{- end }}
  {{- end }}
