# A Prometheus rule file. No rule depends on the name of the scrape job.
# Where the scrape target has a label `cluster` of its own, Prometheus renames ours to `exported_cluster`.
groups:
  - name: kubectl-fleet
    rules:
      - alert: FleetWebhookDown
        expr: absent(fleet_serving_certificate_expiry_timestamp_seconds > time())
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of fleet-webhook reports a valid certificate, so no cluster can be changed.
          description: Run `kubectl fleet doctor`. If it finds nothing, check that Prometheus can scrape the webhook.
      - alert: FleetUsageUnknown
        expr: min by (source) (fleet_usage_watch_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The webhook cannot read {{ $labels.source }}, so it refuses every detach.
          description: Run `kubectl fleet doctor`. The usual cause is a missing right.
      # A series starts at 1, which increase() does not count; the second half finds a new one.
      - alert: FleetDetachRefusedForUnknownUsage
        expr: |
          count(
            increase(fleet_admission_reviews_total{verdict="refused", rule="usage-unknown", dry_run!="true"}[15m]) > 0
            or (
              fleet_admission_reviews_total{verdict="refused", rule="usage-unknown", dry_run!="true"}
              unless fleet_admission_reviews_total offset 15m
            )
          )
        labels:
          severity: warning
        annotations:
          summary: A detach was refused because the webhook could not tell whether the cluster is in use.
          description: The webhook's log names the object or the source that it could not read.
      # A controller retries a held deletion at least every 17 minutes.
      - alert: FleetDeletionHeld
        expr: |
          count(
            increase(fleet_admission_reviews_total{verdict="refused", rule="workloads", dry_run!="true"}[20m]) > 0
            or (
              fleet_admission_reviews_total{verdict="refused", rule="workloads", dry_run!="true"}
              unless fleet_admission_reviews_total offset 20m
            )
          )
        labels:
          severity: warning
        annotations:
          summary: A deletion that would remove workloads from a protected cluster is being held.
          description: The webhook's log names the object, who tried, and the command that lets it go if it is meant.
      - alert: FleetPolicyBroken
        expr: min(fleet_policy_valid) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The fleet's stored policy is broken, and is not the one in force.
          description: Run `kubectl fleet doctor`, and mend ConfigMap kubectl-fleet-system/fleet-policy.
      - alert: FleetCertificateExpiring
        expr: min(fleet_serving_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A serving certificate of fleet-webhook ends within 7 days.
          description: It should have been renewed. Read the webhook's log, or the status of its Certificate.
      - alert: FleetMemberCredentialExpiring
        expr: min by (cluster, exported_cluster) (fleet_member_credential_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The credential of cluster {{ or $labels.exported_cluster $labels.cluster }} ends within 14 days, or has ended.
          description: Replace it with `kubectl fleet join --overwrite`.
  # These stay silent without the controller whose metric they read.
  - name: kubectl-fleet-controllers
    rules:
      - alert: FleetMemberDown
        expr: max by (cluster, exported_cluster) (fleet_member_up) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The hub cannot sign in to cluster {{ or $labels.exported_cluster $labels.cluster }}.
          description: Run `kubectl fleet doctor` for the reason, and `kubectl fleet probe` to try it from your machine.
      - alert: FleetMemberCAExpiring
        expr: max by (cluster, exported_cluster) (fleet_member_ca_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The CA of cluster {{ or $labels.exported_cluster $labels.cluster }} ends within 30 days, or has ended.
          description: Rotate it on the member. The health controller follows the rotation.
      # A token is renewed at half of its life, and a member grants an hour at least.
      - alert: FleetTeamTokensNotRenewed
        expr: |
          count(
            fleet_publish_problems{reason=~"NoAccount|RoleTooWide|NotWritten"} > 0
            or (fleet_team_entries > 0 unless on () fleet_publish_pending)
          ) and on () fleet_team_entries > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The tokens in some teams' copies are not being renewed, and end within a day.
          description: Run `kubectl fleet doctor`, and read the Events of the clusters that it names.
      - alert: FleetTokenRotationFailing
        expr: max by (cluster, exported_cluster) (fleet_member_token_rotation_failures) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The token of cluster {{ or $labels.exported_cluster $labels.cluster }} cannot be replaced, or its earlier one revoked.
          description: Read the Events of the cluster's Secret.
      - alert: FleetAutoJoinFailing
        expr: max by (cluster, exported_cluster) (fleet_auto_join_failing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ or $labels.exported_cluster $labels.cluster }} of Cluster API cannot join the fleet.
          description: Run `kubectl fleet doctor` for the reason, and read the Cluster's Events.
