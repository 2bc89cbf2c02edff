# Cases for `promtool test rules`. Time starts at 0, and 7776000 is 90 days later.
rule_files: [rules.json]
tests:
  - name: one healthy replica, a dry run and a brief lapse raise nothing
    interval: 1m
    input_series:
      - {series: 'fleet_serving_certificate_expiry_timestamp_seconds{pod="a"}', values: 7776000x30}
      - {series: 'fleet_serving_certificate_expiry_timestamp_seconds{pod="b"}', values: 7776000x5 stale}
      - {series: 'fleet_policy_valid', values: 1x16 0x2 1x10}
      - {series: 'fleet_usage_watch_up{source="pods"}', values: 1x16 0x2 1x10}
      - {series: 'fleet_member_credential_expiry_timestamp_seconds{cluster="east"}', values: 7776000x30}
      - {series: 'fleet_admission_reviews_total{verdict="refused",rule="usage-unknown",dry_run="true"}', values: 1+1x30}
      - {series: 'fleet_admission_reviews_total{verdict="refused",rule="in-use"}', values: 1+1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 19m, exp_samples: []}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: the last replica goes
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x5 stale}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, source, cluster) (ALERTS{alertstate="firing"})', eval_time: 7m}
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="FleetWebhookDown"}', value: 1}]

  - name: the certificate runs out
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 1200x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="FleetCertificateExpiring"}', value: 1}]
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - {labels: '{alertname="FleetCertificateExpiring"}', value: 1}
          - {labels: '{alertname="FleetWebhookDown"}', value: 1}

  - name: a source, the policy and a credential go bad, and each is reported once
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x30}
      - {series: 'fleet_usage_watch_up{pod="a",source="pods"}', values: 0x30}
      - {series: 'fleet_usage_watch_up{pod="b",source="pods"}', values: 1x30}
      - {series: 'fleet_usage_watch_up{pod="a",source="nodes"}', values: 1x30}
      - {series: 'fleet_policy_valid{pod="a"}', values: 0x30}
      - {series: 'fleet_policy_valid{pod="b"}', values: 0x30}
      - {series: 'fleet_member_credential_expiry_timestamp_seconds{pod="a",cluster="east"}', values: 86400x30}
      - {series: 'fleet_member_credential_expiry_timestamp_seconds{pod="b",cluster="east"}', values: 86400x30}
      - {series: 'fleet_member_credential_expiry_timestamp_seconds{pod="a",cluster="west"}', values: 7776000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="FleetUsageUnknown",source="pods"}', value: 1}
          - {labels: '{alertname="FleetPolicyBroken"}', value: 1}
          - {labels: '{alertname="FleetMemberCredentialExpiring",cluster="east"}', value: 1}

  - name: a first refusal, a quiet time, and a second refusal
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x40}
      - {series: 'fleet_admission_reviews_total{verdict="refused",rule="usage-unknown"}', values: _x5 1x25 2x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: &refused [{labels: '{alertname="FleetDetachRefusedForUnknownUsage"}', value: 1}]
      - {expr: *firing, eval_time: 25m}
      - {expr: *firing, eval_time: 35m, exp_samples: *refused}

  - name: a deletion is held, and then let go
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x40}
      - {series: 'fleet_admission_reviews_total{verdict="refused",rule="workloads"}', values: _x5 1x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="FleetDeletionHeld"}', value: 1}]}
      - {expr: *firing, eval_time: 30m}

  - name: a member stays down, and another only blinks
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x30}
      - {series: 'fleet_member_up{cluster="east"}', values: 1x4 0x20}
      - {series: 'fleet_member_up{cluster="west"}', values: 1x8 0x3 1x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="FleetMemberDown",cluster="east"}', value: 1}]

  - name: the scrape target has a label cluster of its own, which displaces ours
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x70}
      - {series: 'fleet_member_up{cluster="hub",exported_cluster="east"}', values: 0x70}
      - {series: 'fleet_member_up{cluster="hub",exported_cluster="west"}', values: 1x70}
      - {series: 'fleet_member_ca_expiry_timestamp_seconds{cluster="hub",exported_cluster="east"}', values: 86400x70}
      - {series: 'fleet_member_ca_expiry_timestamp_seconds{cluster="hub",exported_cluster="west"}', values: 7776000x70}
      - {series: 'fleet_member_credential_expiry_timestamp_seconds{cluster="hub",exported_cluster="east"}', values: 86400x70}
      - {series: 'fleet_member_token_rotation_failures{cluster="hub",exported_cluster="east"}', values: 1x70}
      - {series: 'fleet_auto_join_failing{cluster="hub",exported_cluster="east"}', values: 1x70}
    promql_expr_test:
      - expr: count by (exported_cluster) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{exported_cluster="east"}', value: 5}]
    alert_rule_test:
      - alertname: FleetMemberDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: hub, exported_cluster: east}
            exp_annotations:
              summary: The hub cannot sign in to cluster east.
              description: Run `kubectl fleet doctor` for the reason, and `kubectl fleet probe` to try it from your machine.

  - name: one rotation keeps failing, and another passes on a retry
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x70}
      - {series: 'fleet_member_token_rotation_failures{cluster="east"}', values: 1+1x70}
      - {series: 'fleet_member_token_rotation_failures{cluster="west"}', values: 1x30 0x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m}
      - expr: *firing
        eval_time: 65m
        exp_samples: [{labels: '{alertname="FleetTokenRotationFailing",cluster="east"}', value: 1}]

  - name: one Cluster cannot join, and another only has to wait
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x30}
      - {series: 'fleet_auto_join_failing{cluster="team/east"}', values: 1x30}
      - {series: 'fleet_auto_join_failing{cluster="team/west"}', values: 1x5 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FleetAutoJoinFailing",cluster="team/east"}', value: 1}]

  - name: one CA is about to end
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x30}
      - {series: 'fleet_member_ca_expiry_timestamp_seconds{cluster="east"}', values: 2500000x30}
      - {series: 'fleet_member_ca_expiry_timestamp_seconds{cluster="west"}', values: 2700000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="FleetMemberCAExpiring",cluster="east"}', value: 1}]

  - name: the controller stops, comes back, and then cannot renew a team's token
    interval: 1m
    input_series:
      - {series: fleet_serving_certificate_expiry_timestamp_seconds, values: 7776000x90}
      - {series: fleet_team_entries, values: 1x90}
      - {series: 'fleet_publish_pending{kind="flux",namespace="team"}', values: 0x14 stale _x19 0x55}
      - {series: 'fleet_publish_problems{kind="flux",namespace="team",reason="NoAccount"}', values: 0x59 1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m}
      - expr: *firing
        eval_time: 30m
        exp_samples: &unrenewed [{labels: '{alertname="FleetTeamTokensNotRenewed"}', value: 1}]
      - {expr: *firing, eval_time: 55m}
      - {expr: *firing, eval_time: 75m, exp_samples: *unrenewed}
