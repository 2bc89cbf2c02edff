//! Writes to the Secret of cluster `prod`, on a hub with one ApplicationSet and its Applications.

use fleet_core::json::Node;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{
    argocd::{
        ApplicationSet,
        secret::{TYPE_LABEL, put},
    },
    integrations::Integrations,
    rules::{Evidence, SecretWrite, Verdict},
    usage::{Source, Usage},
};

const HUB: &str = "https://kubernetes.default.svc";
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

fn secret(secret: &str, name: &str, server: &str, mut labels: Value) -> Secret {
    labels[TYPE_LABEL.0] = json!(TYPE_LABEL.1);
    let metadata = json!({"name": secret, "namespace": "argocd", "labels": labels});
    let mut secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    put(&mut secret, "name", name);
    put(&mut secret, "server", server);
    secret
}

fn labelled(labels: Value) -> Secret {
    secret("s", "prod", "https://prod", labels)
}

fn prod() -> Secret {
    labelled(json!({"env": "prod"}))
}

fn dev() -> Secret {
    labelled(json!({"env": "dev"}))
}

fn moved() -> Secret {
    secret("s", "prod", "https://moved", json!({"env": "prod"}))
}

fn env(value: &str) -> Value {
    json!({"clusters": {"selector": {"matchLabels": {"env": value}}}})
}

struct Hub {
    spec: Value,
    /// Each Application's name and destination.
    applications: Vec<(&'static str, Value)>,
}

impl Hub {
    /// The set makes `web-prod` and `web-other`, each on its own cluster and by its server.
    fn with(generator: Value) -> Self {
        let template = json!({
            "metadata": {"name": "web-{{.name}}"},
            "spec": {"destination": {"server": "{{.server}}"}},
        });
        Self {
            spec: json!({"generators": [generator], "template": template}),
            applications: vec![
                ("web-prod", json!({"server": "https://prod"})),
                ("web-other", json!({"server": "https://other"})),
            ],
        }
    }

    fn set(mut self, path: &[&str], value: Value) -> Self {
        *path.iter().fold(&mut self.spec, |at, key| &mut at[key]) = value;
        self
    }

    fn named(self, name: &str) -> Self {
        self.set(&["template", "metadata", "name"], json!(name))
    }

    fn only(mut self, name: &'static str, destination: Value) -> Self {
        self.applications = vec![(name, destination)];
        self
    }

    /// The refusal, if there is one.
    fn judge(&self, old: Option<Secret>, new: Option<Secret>) -> Option<String> {
        let integrations = Integrations::parse("guard: [{kind: argocd, namespace: argocd}]");
        let other = secret("t", "other", "https://other", json!({"env": "prod"}));
        let mut usage = Usage::default();
        for source in Source::of_integrations(&integrations.unwrap(), "registry") {
            let application = |(name, destination): &(_, Value)| {
                let owners = json!([{"kind": "ApplicationSet", "name": "web"}]);
                json!({
                    "metadata": {"name": name, "namespace": "argocd", "ownerReferences": owners, "finalizers": [FINALIZER]},
                    "spec": {"destination": destination},
                })
            };
            let objects = match source.resource.as_str() {
                "secrets" => Vec::from_iter(old.iter().chain([&other]).map(|it| json!(it))),
                _ => Vec::from_iter(self.applications.iter().map(application)),
            };
            for object in objects {
                let (kind, text) = (source.kind().unwrap().name.into(), object.to_string());
                let entry = source.entry(&kind, Node::parse(text.as_bytes()).unwrap());
                usage.add(&entry).unwrap();
            }
        }
        let set = json!({"metadata": {"name": "web", "namespace": "argocd"}, "spec": self.spec});
        let set = ApplicationSet::read(Node::parse(set.to_string().as_bytes()).unwrap());
        let write = SecretWrite {
            old: old.as_ref(),
            secret: new.as_ref().or(old.as_ref()).unwrap(),
            is_delete: new.is_none(),
            namespace: "argocd",
            is_guarded: true,
            is_by_controller: false,
            now: Timestamp::UNIX_EPOCH,
        };
        let evidence = Evidence {
            cached: &usage,
            application_sets: Some(&[set]),
            fresh_usage: Some(&usage),
        };
        match write.judge(&evidence).unwrap() {
            Verdict::Allow => None,
            Verdict::Refuse(refusal) => Some(refusal.message),
            other => panic!("{other:?}"),
        }
    }

    fn refuses(&self, old: Secret, new: Secret) -> bool {
        self.judge(Some(old), Some(new)).is_some()
    }
}

#[test]
fn an_application_on_the_hub_counts_however_its_destination_is_written() {
    let mut by_values = env("prod");
    by_values["clusters"]["values"] = json!({"to": HUB});
    let to_values = json!({"server": "{{.values.to}}"});
    let mut by_own_template = env("prod");
    by_own_template["clusters"]["template"] = json!({"spec": {"destination": {"server": HUB}}});
    let patch = json!(format!("spec:\n  destination:\n    server: {HUB}"));
    let to_hub = json!({"list": {"elements": [{"name": "prod", "server": HUB}]}});
    let merged = json!({"merge": {"mergeKeys": ["name"], "generators": [env("prod"), to_hub]}});
    for hub in [
        Hub::with(by_values).set(&["template", "spec", "destination"], to_values),
        Hub::with(by_own_template),
        Hub::with(env("prod")).set(&["templatePatch"], patch),
        Hub::with(merged),
    ] {
        let hub = hub.only("web-prod", json!({"server": HUB}));
        assert!(hub.refuses(prod(), dev()), "{}", hub.spec);
        assert!(hub.judge(Some(prod()), None).is_some(), "{}", hub.spec);
    }
}

#[test]
fn the_applications_of_other_clusters_keep_no_cluster_from_going() {
    let git = json!({"git": {"directories": [{"path": "*"}]}});
    let every = json!({"clusters": {}});
    for generator in [json!({"matrix": {"generators": [git, every]}}), every] {
        let hub = Hub::with(generator).only("web-in-cluster", json!({"server": HUB}));
        assert_eq!(hub.judge(Some(prod()), None), None);
    }
}

#[test]
fn a_patched_namespace_and_a_normalised_name_leave_the_destination_sure() {
    let patch = json!("spec:\n  destination:\n    namespace: '{{.values.team}}'");
    let normalised = json!({"name": "{{ .nameNormalized }}"});
    for hub in [
        Hub::with(env("prod")).set(&["templatePatch"], patch),
        Hub::with(env("prod")).set(&["template", "spec", "destination"], normalised),
    ] {
        let hub = hub.only("web-other", json!({"name": "other"}));
        assert_eq!(hub.judge(Some(prod()), None), None);
    }
}

#[test]
fn a_decision_goes_by_the_clusters_name() {
    let hub = Hub::with(json!({"clusterDecisionResource": {"name": "a"}})).named("{{.id}}");
    let renamed = secret("s", "renamed", "https://prod", json!({"env": "prod"}));
    assert!(hub.refuses(prod(), renamed));
    assert!(!hub.refuses(prod(), dev()));
}

#[test]
fn no_set_may_come_to_select_two_secrets_of_one_name() {
    let hub = Hub::with(env("prod"));
    let namesake = |env| secret("u", "other", "https://new", json!({"env": env}));
    assert!(hub.judge(None, Some(namesake("prod"))).is_some());
    assert_eq!(hub.judge(None, Some(namesake("dev"))), None);
    assert!(hub.refuses(namesake("dev"), namesake("prod")));
}

#[test]
fn an_override_that_is_a_matrix_may_bring_any_parameter() {
    let list = json!({"list": {"elements": [{"app": "shop"}]}});
    let matrix = json!({"matrix": {"generators": [env("prod"), list]}});
    let generators = json!([{"clusters": {}}, matrix]);
    let hub = Hub::with(json!({"merge": {"mergeKeys": ["server"], "generators": generators}}));
    assert!(hub.named("{{.name}}-{{.app}}").refuses(prod(), dev()));
}

#[test]
fn a_new_address_passes_only_if_the_set_will_follow_it() {
    let policy = |sync| json!({"applicationsSync": sync});
    let literal = json!({"server": "https://prod"});
    let ignored = json!([{"jsonPointers": ["/spec/destination"]}]);
    for (path, value) in [
        (&["syncPolicy"][..], policy("create-only")),
        (&["syncPolicy"], policy("create-delete")),
        (&["template", "spec", "destination"], literal),
        (&["ignoreApplicationDifferences"], ignored),
    ] {
        let hub = Hub::with(env("prod")).set(path, value);
        assert!(hub.refuses(prod(), moved()), "{}", hub.spec);
    }
    assert!(!Hub::with(env("prod")).refuses(prod(), moved()));
}

#[test]
fn a_sync_policy_exempts_no_set_since_the_controller_may_overrule_it() {
    let policy = json!({"applicationsSync": "create-update"});
    let hub = Hub::with(env("prod")).set(&["syncPolicy"], policy);
    assert!(hub.refuses(prod(), dev()));
}

#[test]
fn no_other_server_may_take_the_hubs_name_from_its_applications() {
    let hub = Hub::with(env("prod")).only("web", json!({"name": "in-cluster"}));
    let named = |server| Some(secret("u", "in-cluster", server, json!({})));
    assert!(hub.judge(None, named("https://new")).is_some());
    assert_eq!(hub.judge(None, named(HUB)), None);
}

#[test]
fn a_flat_list_loses_its_application_only_if_that_is_named_after_the_clusters() {
    let mut flat = env("prod");
    flat["clusters"]["flatList"] = json!(true);
    let hub = || {
        Hub::with(flat.clone())
            .set(&["template", "spec", "destination"], json!({"server": HUB}))
            .only("web", json!({"server": HUB}))
    };
    assert!(!hub().named("web").refuses(prod(), dev()));
    assert_eq!(hub().named("web").judge(Some(prod()), None), None);
    assert!(hub().named("{{len .clusters}}").refuses(prod(), dev()));
}

#[test]
fn a_templated_selector_key_minds_only_the_labels_that_it_could_be() {
    let list = json!({"list": {"elements": [{"id": "a"}]}});
    let keyed = json!({"clusters": {"selector": {"matchLabels": {"prod_{{.id}}": "yes"}}}});
    let hub = Hub::with(json!({"matrix": {"generators": [list, keyed]}}));
    let chosen = || labelled(json!({"prod_a": "yes"}));
    assert!(!hub.refuses(chosen(), labelled(json!({"prod_a": "yes", "team": "a"}))));
    assert!(hub.refuses(chosen(), labelled(json!({"prod_a": "no"}))));
}

#[test]
fn an_override_minds_only_the_values_that_it_brings() {
    let overriding = |values| {
        let (base, mut over) = (json!({"clusters": {"values": {"chart": "a"}}}), env("prod"));
        over["clusters"]["values"] = values;
        Hub::with(json!({"merge": {"mergeKeys": ["server"], "generators": [base, over]}}))
            .named("{{.name}}-{{.values.chart}}")
    };
    assert!(!overriding(json!({"version": "2"})).refuses(dev(), prod()));
    assert!(overriding(json!({"chart": "b"})).refuses(dev(), prod()));
}

#[test]
fn a_finalizer_that_outlasts_the_preserving_setting_is_named() {
    let hub = Hub::with(env("prod"))
        .set(
            &["syncPolicy"],
            json!({"preserveResourcesOnDeletion": true}),
        )
        .set(&["template", "metadata", "finalizers"], json!([FINALIZER]));
    let refusal = hub.judge(Some(prod()), Some(dev())).unwrap();
    assert!(
        refusal.contains(FINALIZER) && !refusal.contains("preserve"),
        "{refusal}"
    );
}

#[test]
fn a_name_may_come_from_the_project_or_from_all_parameters_at_once() {
    let mut in_project = prod();
    put(&mut in_project, "project", "shop");
    let named = |name| Hub::with(json!({"clusters": {}})).named(name);
    assert!(named("{{.project}}-{{.name}}").refuses(prod(), in_project));
    assert!(named("{{toJson . | sha1sum}}").refuses(prod(), dev()));
}
