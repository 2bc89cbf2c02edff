{{/* The labels of a workload's objects. Takes its name. */}}
{{- define "fleet.labels" -}}
app.kubernetes.io/name: {{ . }}
app.kubernetes.io/part-of: kubectl-fleet
{{- end }}

{{/* The metadata of a workload's objects. Takes its name. */}}
{{- define "fleet.metadata" -}}
name: {{ . }}
namespace: kubectl-fleet-system
labels:
  {{- include "fleet.labels" . | nindent 2 }}
{{- end }}

{{/* A Pod's metadata. Takes the values and the workload's name. */}}
{{- define "fleet.podMetadata" -}}
labels:
  {{- merge (include "fleet.labels" .name | fromYaml) .Values.podLabels | toYaml | nindent 2 }}
{{- with .Values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the specs of all Pods share. Takes the values and the workload's name. */}}
{{- define "fleet.podSpec" -}}
serviceAccountName: {{ .name }}
enableServiceLinks: false
# No user is named by default: the image has a numeric one, and OpenShift assigns its own.
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $field, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- with .Values.topologyKeys }}
topologySpreadConstraints:
  {{- range . }}
  - maxSkew: 1
    topologyKey: {{ quote . }}
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: {{ $.name }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What all containers share. */}}
{{- define "fleet.container" -}}
{{- $image := .Values.image }}
{{- $repository := required "set image.repository to the image of fleet-webhook, without its tag" $image.repository }}
{{- $tag := $image.tag | default (print "v" .Chart.AppVersion) -}}
image: {{ compact (list (print $repository ":" $tag) $image.digest) | join "@" | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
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
{{- end }}

{{/* The policy that the values describe. */}}
{{- define "fleet.policy" -}}
registryNamespace: {{ toYaml .Values.registryNamespace }}
mode: {{ .Values.policy.mode }}
reservedNames: {{ toJson .Values.policy.reservedNames }}
allowDynamicCredentials: {{ .Values.policy.allowDynamicCredentials }}
usageRules:{{ with .Values.policy.usageRules }}{{ toYaml . | nindent 2 }}{{ else }} []{{ end }}
{{ end }}

{{/* The port for probes and metrics. On a node 8080 is often taken, so there it follows the other port. */}}
{{- define "fleet.adminPort" -}}
{{ .Values.adminPort | default (ternary (add1 .Values.port) 8080 (or .Values.hostNetwork (eq (int .Values.port) 8080))) }}
{{- end }}

{{/* How a hook calls the webhook. Takes the chart, the path and the timeout in seconds. */}}
{{- define "fleet.hook" }}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: {{ (first .).Values.failurePolicy }}
    timeoutSeconds: {{ last . }}
    clientConfig:
      service:
        name: fleet-webhook
        namespace: kubectl-fleet-system
        port: 8443
        path: {{ index . 1 }}
{{- end }}

{{/* The rules of a hook for Secrets. Takes the operations. */}}
{{- define "fleet.hookSecrets" }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: {{ . }}
        scope: Namespaced
{{- end }}

{{/* In CEL: whether a write of a ManagedCluster could break a rule. */}}
{{- define "fleet.concernsARule" -}}
request.operation != 'UPDATE'
|| (oldObject.?spec.?hubAcceptsClient.orValue(false) && !object.?spec.?hubAcceptsClient.orValue(false))
|| ['kubectl-fleet.dev/cluster-id', 'kubectl-fleet.dev/force-detach-until'].exists(key,
object.metadata.?annotations[?key].orValue('') != oldObject.metadata.?annotations[?key].orValue(''))
{{- end }}
