use serde_json::{Value, json};

use super::*;
use crate::{
    argocd::secret::TYPE_LABEL,
    integrations::Integrations,
    usage::{Key, Usage},
    workloads::kinds,
};

const ARGO: &str = "Application.argoproj.io";
const RELEASE: &str = "HelmRelease.helm.toolkit.fluxcd.io";

fn read<T>(object: &Value, read: impl FnOnce(Node<'_>) -> T) -> T {
    read(Node::parse(object.to_string().as_bytes()).unwrap())
}

/// Judges a user of `prod`. Argo CD has a copy of that, and the set `web` has these generators.
fn step(kind: &str, mut object: Value, generators: Value) -> Result<Step, String> {
    let integrations = Integrations::parse("publish: [{kind: argocd, namespace: argocd}]").unwrap();
    let sources = Source::of_integrations(&integrations, "registry");
    let labels = json!({(TYPE_LABEL.0): TYPE_LABEL.1, "kubectl-fleet.dev/copy-of": "prod"});
    let copy = json!({
        "metadata": {"name": "copy", "namespace": "argocd", "labels": labels},
        "data": {"name": "cHJvZA==", "server": "aHR0cHM6Ly9w"},
    });
    let mut usage = Usage::default();
    (usage.add(&read(&copy, |it| sources[0].entry(&"Secret".into(), it)))).unwrap();
    let template = json!({"spec": {"destination": {"name": "{{name}}"}}});
    let set = json!({
        "metadata": {"name": "web", "namespace": "argocd"},
        "spec": {"generators": generators, "template": template},
    });
    let retirement = Retirement {
        cluster: &ClusterRef::Member("prod".into()),
        secrets: &usage
            .find(&[Key::CopyOf("prod".into())])
            .unwrap()
            .argo_clusters,
        users: &[],
        usage: &usage,
        sets: &[read(&set, ApplicationSet::read)],
        registry: "registry",
    };
    if object["metadata"]["namespace"].is_null() {
        object["metadata"]["namespace"] = json!("argocd");
    }
    let kind = kinds().find(|it| it.name == kind).unwrap();
    read(&object, |it| retirement.step(kind, it)).map_err(|blocker| blocker.reason)
}

fn application(metadata: Value, cluster: &str) -> Value {
    json!({"metadata": metadata, "spec": {"destination": {"name": cluster}}})
}

#[test]
fn a_generated_application_goes_only_if_its_set_selects_the_cluster() {
    let owned = || json!({"ownerReferences": [{"kind": "ApplicationSet", "name": "web", "controller": true}]});
    let under = |generators| step(ARGO, application(owned(), "prod"), generators);
    let (every, list) = (json!({"clusters": {}}), json!({"list": {"elements": []}}));
    assert!(under(json!([every])).is_ok());
    assert!(under(json!([{"matrix": {"generators": [list, every]}}])).is_ok());
    for generators in [json!([list]), json!([every, list])] {
        assert!(
            under(generators)
                .unwrap_err()
                .contains("ApplicationSet argocd/web")
        );
    }
    let on_the_hub = step(ARGO, application(owned(), "in-cluster"), json!([every]));
    assert!(on_the_hub.unwrap_err().contains("may deploy to another"));
}

#[test]
fn an_application_of_another_argo_cd_stays_though_it_has_the_same_destination() {
    let mut elsewhere = application(json!({"namespace": "team"}), "prod");
    assert!(step(ARGO, elsewhere.clone(), json!([])).is_err());
    elsewhere["status"] = json!({"controllerNamespace": "argocd"});
    assert!(step(ARGO, elsewhere.clone(), json!([])).is_ok());
    elsewhere["metadata"]["namespace"] = json!("argocd");
    elsewhere["status"] = json!({"controllerNamespace": "other"});
    assert!(step(ARGO, elsewhere, json!([])).is_err());
}

#[test]
fn whatever_would_bring_an_object_back_is_named() {
    for (metadata, named) in [
        (
            json!({"annotations": {"argocd.argoproj.io/tracking-id": "root:a/b:c/d"}}),
            "Argo CD's Application root would",
        ),
        (
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}),
            "Kustomization apps",
        ),
        (
            json!({"annotations": {"meta.helm.sh/release-name": "shop"}}),
            "Helm release shop",
        ),
        (
            json!({"ownerReferences": [{"kind": "Tenant", "name": "a", "controller": true}]}),
            "Tenant a",
        ),
    ] {
        let reason = step(ARGO, application(metadata, "prod"), json!([])).unwrap_err();
        assert!(reason.contains(named), "{reason}");
    }
}

#[test]
fn a_kubevela_application_goes_only_if_it_is_for_this_cluster_alone() {
    let with = |properties| {
        let spec = json!({"policies": [{"type": "topology", "properties": properties}]});
        let status = json!({"services": [{"cluster": "prod"}]});
        step(
            "Application",
            json!({"spec": spec, "status": status}),
            json!([]),
        )
    };
    assert!(with(json!({"clusters": ["prod"]})).is_ok());
    for (properties, named) in [
        (json!({"clusters": ["prod", "dev"]}), "\"dev\""),
        (json!({"clusters": ["prod", "local"]}), "\"local\""),
        (json!({"clusterLabelSelector": {}}), "by label"),
    ] {
        assert!(with(properties).unwrap_err().contains(named));
    }
}

#[test]
fn dependents_and_later_waves_go_first_and_a_circle_goes_together() {
    let release = |name: &str, needs: &[&str]| {
        let needs = Vec::from_iter(needs.iter().map(|name| json!({"name": name})));
        let spec = json!({"dependsOn": needs, "kubeConfig": {"secretRef": {"name": "fleet-kubeconfig-prod"}}});
        step(
            RELEASE,
            json!({"metadata": {"name": name}, "spec": spec}),
            json!([]),
        )
        .unwrap()
    };
    let in_wave = |name: &str, wave: &str| {
        let metadata = json!({"name": name, "annotations": {"argocd.argoproj.io/sync-wave": wave}});
        step(ARGO, application(metadata, "prod"), json!([])).unwrap()
    };
    let order = |steps| {
        let names =
            |round: Vec<Step>| Vec::from_iter(round.into_iter().map(|it| it.user.name)).join("+");
        Vec::from_iter(rounds(steps).into_iter().map(names)).join(" ")
    };
    let chain = vec![
        release("net", &[]),
        release("db", &["net"]),
        release("web", &["db", "net"]),
    ];
    assert_eq!(order(chain), "web db net");
    assert_eq!(
        order(vec![
            in_wave("a", "-1"),
            in_wave("b", "10"),
            in_wave("c", "2")
        ]),
        "b c a"
    );
    let circle = vec![
        release("a", &["b"]),
        release("b", &["a"]),
        release("c", &["a"]),
    ];
    assert_eq!(order(circle), "c a+b");
}
