use fleet_core::labels::{Labels, parse_pairs};
use serde_json::{Value, json};

use super::*;

fn set(name: &str, generators: Value) -> ApplicationSet {
    with_spec(json!({"generators": generators, "template": {"metadata": {"name": name}}}))
}

fn with_spec(spec: Value) -> ApplicationSet {
    ApplicationSet::read(Node::parse(json!({"spec": spec}).to_string().as_bytes()).unwrap())
}

fn cluster(labels: &str) -> ArgoCluster {
    ArgoCluster {
        namespace: "argocd".into(),
        secret: Some("s".into()),
        name: "prod".into(),
        server: "https://h".into(),
        project: String::new(),
        labels: parse_pairs(labels).unwrap(),
        annotations: Labels::new(),
    }
}

fn deletes(set: &ApplicationSet, before: &str, after: &str) -> bool {
    set.deletes_on(&cluster(before), &cluster(after))
}

fn env(value: &str) -> Value {
    json!({"clusters": {"selector": {"matchLabels": {"env": value}}}})
}

#[test]
fn ending_a_match_deletes_at_any_depth() {
    let list = json!({"list": {"elements": [{"app": "a"}]}});
    let post = json!({"matchLabels": {"metadata.labels.env": "prod"}});
    let merged = json!({"merge": {"generators": [env("prod"), list]}});
    for generator in [
        env("prod"),
        json!({"clusters": {}, "selector": post}),
        json!({"matrix": {"generators": [list, env("prod")]}}),
        json!({"matrix": {"generators": [list, {"clusters": {}}]}, "selector": post}),
        json!({"matrix": {"generators": [list, env("{{.app}}")]}}),
        json!({"matrix": {"generators": [merged, list]}}),
    ] {
        let set = set("{{name}}", json!([generator]));
        assert!(deletes(&set, "env=prod", "env=dev"), "{generator}");
        assert!(!deletes(&set, "env=prod", "env=prod,a=b"), "{generator}");
    }
}

#[test]
fn adding_a_label_can_end_a_match() {
    for expression in [
        json!({"key": "old", "operator": "DoesNotExist"}),
        json!({"key": "old", "operator": "NotIn", "values": ["yes"]}),
    ] {
        let generator = json!({"clusters": {"selector": {"matchExpressions": [expression]}}});
        let set = set("{{name}}", json!([generator]));
        assert!(deletes(&set, "a=b", "a=b,old=yes"));
        assert!(!deletes(&set, "a=b,old=yes", "a=b"));
    }
}

#[test]
fn changing_what_the_names_are_made_of_deletes() {
    let valued = json!({"clusters": {"values": {"stage": "{{metadata.labels.env}}"}}});
    let git = json!({"git": {"directories": [{"path": "{{.metadata.labels.env}}/*"}]}});
    let patch = "metadata:\n  name: '{{.metadata.labels.env}}'\nspec:\n  project: a";
    for set in [
        set("{{metadata.labels.env}}", json!([{"clusters": {}}])),
        set("{{values.stage}}", json!([valued])),
        set(
            "x",
            json!([{"matrix": {"generators": [{"clusters": {}}, git]}}]),
        ),
        with_spec(json!({"generators": [{"clusters": {}}], "templatePatch": patch})),
    ] {
        assert!(deletes(&set, "env=prod", "env=dev"), "{set:?}");
        assert!(!deletes(&set, "env=prod", "env=prod,a=b"), "{set:?}");
    }
    assert!(!deletes(
        &set("{{name}}", json!([valued])),
        "env=a",
        "env=b"
    ));

    let renamed = ArgoCluster {
        name: "other".into(),
        ..cluster("a=b")
    };
    let on_rename =
        |name| set(name, json!([{"clusters": {}}])).deletes_on(&cluster("a=b"), &renamed);
    assert!(on_rename("web-{{.nameNormalized}}"));
    assert!(!on_rename("web-{{.metadata.labels.a}}"));
}

#[test]
fn the_application_stays_if_its_name_is_still_generated() {
    let stages = json!([env("dev"), env("prod")]);
    assert!(!deletes(
        &set("{{name}}", stages.clone()),
        "env=dev",
        "env=prod"
    ));
    assert!(deletes(&set("{{values.a}}", stages), "env=dev", "env=prod"));

    let generators = json!([{"clusters": {}}, env("prod")]);
    let overridden = json!([{"merge": {"mergeKeys": ["server"], "generators": generators}}]);
    assert!(!deletes(
        &set("{{name}}", overridden),
        "env=prod",
        "env=dev"
    ));
}

#[test]
fn a_set_too_large_to_keep_objects_to_every_change() {
    let huge = set("{{name}}", json!(vec![env("prod"); 5000]));
    assert!(huge.generators.is_none());
    assert!(deletes(&huge, "a=b", "a=c"));
    assert!(!deletes(&huge, "a=b", "a=b"));
}

#[test]
fn a_merge_and_a_patch_can_name_an_application_too() {
    let (list, any) = (json!({"list": {"elements": []}}), json!({"clusters": {}}));
    let merged =
        |key, generators| json!([{"merge": {"mergeKeys": [key], "generators": generators}}]);
    let mut post_selected = merged("server", json!([list, any]));
    post_selected[0]["selector"] = json!({"matchLabels": {"metadata.labels.env": "prod"}});
    let patched = |patch| with_spec(json!({"generators": [any], "templatePatch": patch}));
    for set in [
        set(
            "{{.metadata.labels.env}}",
            merged("server", json!([list, any])),
        ),
        set(
            "web-{{.name}}",
            merged("server", json!([list, env("prod")])),
        ),
        set("{{.app}}", post_selected),
        set(
            "{{.app}}",
            merged("metadata.labels.env", json!([any, list])),
        ),
        patched("{{if eq .metadata.labels.env \"prod\"}}\nmetadata:\n  name: a\n{{end}}"),
    ] {
        assert!(deletes(&set, "env=prod", "env=dev"), "{set:?}");
        assert!(!deletes(&set, "env=prod", "env=prod,a=b"), "{set:?}");
    }

    let values = json!({"app": "web", "rev": "{{.metadata.labels.env}}"});
    for set in [
        set("{{.values.app}}", json!([{"clusters": {"values": values}}])),
        patched("metadata:\n  labels:\n    name: '{{.metadata.labels.env}}'"),
    ] {
        assert!(!deletes(&set, "env=prod", "env=dev"), "{set:?}");
    }
}
