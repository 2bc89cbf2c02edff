use serde_json::json;

use super::*;
use crate::workloads::kinds;

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

fn deletion(kind: &str, mut object: Value) -> Option<Removal> {
    let kind = kinds().find(|it| it.name == kind).unwrap();
    object["metadata"]["name"] = json!("web");
    if object["metadata"]["namespace"].is_null() {
        object["metadata"]["namespace"] = json!("team");
    }
    let text = object.to_string();
    Removal::of(kind, Node::parse(text.as_bytes()).unwrap(), "registry", NOW)
}

/// The clusters that would lose workloads.
fn harmed(kind: &str, object: Value) -> Vec<String> {
    let targets = deletion(kind, object).into_iter().flat_map(|it| it.targets);
    let name = |target| match target {
        Target::Cluster(cluster) => Some(cluster.to_string()),
        Target::JoinedFrom(source) => Some(source),
        Target::Destination(_) | Target::Tracked(_) => None,
    };
    targets.filter_map(name).collect()
}

const KUSTOMIZATION: &str = "Kustomization.kustomize.toolkit.fluxcd.io";
const RELEASE: &str = "HelmRelease.helm.toolkit.fluxcd.io";

#[test]
fn an_argo_cd_application_removes_workloads_by_its_finalizer_alone() {
    let with = |finalizer| {
        let object = json!({"metadata": {"finalizers": [finalizer]}});
        deletion("Application.argoproj.io", object).is_some()
    };
    assert!(with("resources-finalizer.argocd.argoproj.io"));
    assert!(with("resources-finalizer.argocd.argoproj.io/background"));
    assert!(!with("example.com/other"));
}

#[test]
fn a_kustomization_removes_workloads_as_its_policy_says() {
    for (spec, removes) in [
        (json!({"prune": true}), true),
        (json!({"prune": false}), false),
        (json!({"prune": true, "suspend": true}), false),
        (json!({"prune": true, "deletionPolicy": "Orphan"}), false),
        (
            json!({"prune": false, "deletionPolicy": "MirrorPrune"}),
            false,
        ),
        (json!({"prune": false, "deletionPolicy": "Delete"}), true),
        (
            json!({"prune": false, "deletionPolicy": "WaitForTermination"}),
            true,
        ),
    ] {
        let found = deletion(KUSTOMIZATION, json!({"spec": spec}));
        assert_eq!(found.is_some(), removes, "{spec}");
    }
}

#[test]
fn a_flux_object_deploys_where_its_kubeconfig_leads() {
    let through = |namespace, secret| {
        let spec = json!({"kubeConfig": {"secretRef": {"name": secret}}});
        harmed(
            RELEASE,
            json!({"metadata": {"namespace": namespace}, "spec": spec}),
        )
    };
    assert_eq!(through("team", "fleet-kubeconfig-prod"), ["prod"]);
    assert_eq!(through("registry", "prod"), ["prod"]);
    assert_eq!(through("team", "prod-kubeconfig"), ["capi/team/prod"]);
    assert!(through("team", "prod").is_empty());
    assert_eq!(harmed(RELEASE, json!({})), ["local"]);
}

#[test]
fn a_kubevela_application_is_on_the_hub_unless_it_says_otherwise() {
    let topology =
        |properties| json!({"policies": [{"type": "topology", "properties": properties}]});
    let on = |spec, status| harmed("Application", json!({"spec": spec, "status": status}));
    assert_eq!(on(json!({}), json!({})), ["local"]);
    assert_eq!(on(topology(json!({"clusters": ["a"]})), json!({})), ["a"]);
    assert_eq!(
        on(topology(json!({"clusters": ["a", "local"]})), json!({})),
        ["a", "local"]
    );
    let selecting = || topology(json!({"clusterLabelSelector": {"env": "prod"}}));
    assert!(on(selecting(), json!({})).is_empty());
    let placed = json!({"appliedResources": [{"cluster": "b"}, {"name": "on-the-hub"}]});
    assert_eq!(on(selecting(), placed), ["b", "local"]);
    let orphaning = json!({"metadata": {"finalizers": ["app.oam.dev/orphan-resource"]}});
    assert!(harmed("Application", orphaning).is_empty());
}

#[test]
fn a_manifest_work_orphans_only_once_its_agent_has_seen_the_option() {
    let seen = |generation: i64| {
        let applied =
            json!({"type": "Applied", "status": "True", "observedGeneration": generation});
        let object = json!({
            "metadata": {"generation": 2},
            "spec": {"deleteOption": {"propagationPolicy": "Orphan"}},
            "status": {"conditions": [applied]},
        });
        harmed("ManifestWork", object)
    };
    assert_eq!(seen(1), ["team"]);
    assert!(seen(2).is_empty());
}

#[test]
fn an_allowance_counts_for_the_next_hour_or_always() {
    let is_allowed = |value: &str| {
        deletion(
            RELEASE,
            json!({"metadata": {"annotations": {ALLOW_DELETE: value}}}),
        )
        .is_none()
    };
    let ahead = |seconds| (NOW + SignedDuration::from_secs(seconds)).to_string();
    assert!(is_allowed("always") && is_allowed(&ahead(1)) && is_allowed(&ahead(3600)));
    for value in [&ahead(0), &ahead(3601), "true", ""] {
        assert!(!is_allowed(value), "{value}");
    }
}

#[test]
fn the_time_in_a_refusal_lifts_the_rule_for_most_of_an_hour() {
    for seconds in (0..1300).step_by(7) {
        let now = NOW + SignedDuration::from_secs(seconds);
        let allowance = Allowance::Until(suggested_time(now));
        assert!(allowance.holds(now) && allowance.holds(now + SignedDuration::from_mins(48)));
    }
}
