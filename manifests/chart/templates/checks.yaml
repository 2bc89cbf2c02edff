{{- /* Renders nothing. It refuses values that would lose a policy or leave clusters unguarded. */}}
{{- if eq (int .Values.port) (int (include "fleet.adminPort" $)) }}
  {{- fail "port and adminPort must differ" }}
{{- end }}

{{- range $list, $entries := .Values.integrations }}
  {{- $seen := list }}
  {{- range $entries }}
    {{- if has (list .kind .namespace) $seen }}
      {{- fail (printf "integrations.%s has two entries of one kind for %s; keep one" $list .namespace) }}
    {{- end }}
    {{- $seen = append $seen (list .kind .namespace) }}
  {{- end }}
{{- end }}
{{- with .Values.integrations }}
  {{- if gt (len (concat .guard .publish .autoJoin)) 64 }}
    {{- fail "integrations has more than 64 entries" }}
  {{- end }}
{{- end }}

{{- /* An entry that the hub has already may go on sharing the hub's credential. */}}
{{- $storedEntries := dig "data" "integrations.yaml" "" (lookup "v1" "ConfigMap" "kubectl-fleet-system" "fleet-policy") | fromYaml }}
{{- $sharing := list "flux-system" .Values.registryNamespace }}
{{- range $storedEntries.publish }}
  {{- if and (eq .kind "flux") (not .clusterRole) }}{{ $sharing = append $sharing .namespace }}{{ end }}
{{- end }}
{{- range .Values.integrations.publish }}
  {{- if and (eq .kind "flux") (not .clusterRole) (not (has .namespace $sharing)) }}
    {{- fail (printf "publish flux=%s would give that namespace the hub's own credential; give the entry a clusterRole" .namespace) }}
  {{- else if and (eq .kind "clusterprofile") .clusterRole }}
    {{- fail (printf "publish clusterprofile=%s holds no credential, so it takes no clusterRole" .namespace) }}
  {{- end }}
{{- end }}

{{- /* Two autoJoin entries keep their names apart if those must begin, or end, with different text. */}}
{{- $patterns := dict }}
{{- range $entry := .Values.integrations.autoJoin }}
  {{- if and (gt (len $.Values.integrations.autoJoin) 1) (not (kindIs "slice" $entry.labels)) }}
    {{- fail (printf "autoJoin has several entries, and a Cluster in %s could give itself any label; list the keys that each entry may set under labels, or write labels: []" $entry.namespace) }}
  {{- end }}
  {{- $own := $entry.name | default "{name}" | replace "{namespace}" $entry.namespace | splitList "{name}" }}
  {{- range $namespace, $other := $patterns }}
    {{- if and (or (hasPrefix (first $own) (first $other)) (hasPrefix (first $other) (first $own))) (or (hasSuffix (last $own) (last $other)) (hasSuffix (last $other) (last $own))) }}
      {{- fail (printf "autoJoin could give a Cluster in %s the name that is meant for one in %s; give each entry the name {name}.{namespace}, which renames no member" $entry.namespace $namespace) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $patterns $entry.namespace $own }}
{{- end }}

{{- $wanted := .Values.registryNamespace }}
{{- $guarded := list }}
{{- with lookup "v1" "ConfigMap" "kubectl-fleet-system" "fleet-policy" }}
  {{- $text := dig "data" "policy.yaml" "" . }}
  {{- $integrations := dig "data" "integrations.yaml" "" . }}
  {{- $defaults := dict "registryNamespace" "vela-system" "mode" "enforce" "reservedNames" (list) "allowDynamicCredentials" false "usageRules" (list) }}
  {{- $stored := mergeOverwrite (deepCopy $defaults) (fromYaml $text) }}
  {{- $guarded = append $guarded $stored.registryNamespace }}
  {{- if $.Values.policy.create }}
    {{- $isOurs := and $.Release.IsUpgrade (eq (sha256sum (print $text $integrations)) (dig "metadata" "annotations" "kubectl-fleet.dev/policy-checksum" "" .)) }}
    {{- $isSafe := has (toJson $stored) (list (toJson $defaults) (include "fleet.policy" $ | fromYaml | toJson)) }}
    {{- if not (or $isOurs $isSafe) }}
      {{- fail (print "ConfigMap kubectl-fleet-system/fleet-policy holds a policy that these values would replace: " (toJson $stored) "; copy it into the values, or set policy.create=false to keep it, or delete the ConfigMap") }}
    {{- end }}
    {{- $entries := include "fleet.integrations" (fromYaml $integrations) }}
    {{- if not (or $isOurs (has $entries (list "" (include "fleet.integrations" $.Values.integrations)))) }}
      {{- fail (print "ConfigMap kubectl-fleet-system/fleet-policy holds integrations that these values would replace: " (fromYaml $integrations | toJson) "; copy them into the value integrations, or remove them from the ConfigMap") }}
    {{- end }}
  {{- else if and (not $stored.Error) (ne $stored.registryNamespace $wanted) }}
    {{- fail (printf "the hub's policy names the registry namespace %s; set registryNamespace to that, or edit the policy" $stored.registryNamespace) }}
  {{- end }}
{{- end }}

{{- /* The hooks still name the namespace after the policy was edited or deleted. */}}
{{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" "fleet-webhook").webhooks }}
  {{- if eq .name "clusters.kubectl-fleet.dev" }}
    {{- $guarded = append $guarded (dig "namespaceSelector" "matchLabels" "kubernetes.io/metadata.name" "" .) }}
  {{- end }}
{{- end }}
{{- range $old := without (compact $guarded | uniq) $wanted }}
  {{- range (lookup "v1" "Secret" $old "").items }}
    {{- if dig "metadata" "labels" "cluster.core.oam.dev/cluster-credential-type" "" . }}
      {{- fail (printf "registryNamespace %s would leave cluster %s unguarded in %s; set registryNamespace=%s, or move the clusters first" $wanted .metadata.name $old $old) }}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* Helm merges what it takes over, and a failed takeover may remove a working guard. */}}
{{- range (lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" "fleet-webhook").webhooks }}
  {{- if dig "objectSelector" "matchLabels" "kubectl-fleet.dev/install-check" "" . }}
    {{- fail "a `kubectl fleet install` has not finished; run it again, or run `kubectl fleet uninstall`, first" }}
  {{- else if dig "clientConfig" "url" "" . }}
    {{- fail "the webhook runs outside the hub; move it in with `kubectl fleet install --image`, or run `kubectl fleet uninstall`, first" }}
  {{- end }}
{{- end }}
{{- if .Release.IsInstall }}
  {{- with lookup "apps/v1" "Deployment" "kubectl-fleet-system" "fleet-webhook" }}
    {{- range (first .spec.template.spec.containers).ports }}
      {{- $port := ternary $.Values.port (include "fleet.adminPort" $) (eq .name "https") }}
      {{- if ne (int .containerPort) (int $port) }}
        {{- fail (printf "the installed webhook has its port %s at %d; take it over with the same port and adminPort, and change them afterwards" .name (int .containerPort)) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $dropped := false }}
  {{- $chosen := include "fleet.controllers" . | fromJsonArray }}
  {{- with lookup "apps/v1" "Deployment" "kubectl-fleet-system" "fleet-controllers" }}
    {{- range (first .spec.template.spec.containers).args }}
      {{- if and (hasPrefix "--controllers=" .) (not (has (trimPrefix "--controllers=" .) $chosen)) }}
        {{- $dropped = true }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- if $dropped }}
    {{- fail "controllers are installed; name them in the value controllers, or remove them with `kubectl fleet install --controllers none`" }}
  {{- end }}
{{- end }}
