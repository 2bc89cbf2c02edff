use fleet_core::{
    json::Node,
    keys::{annotation::LEAVE, label::COPY_OF},
    rules::Rule,
};
use serde_json::{Value, json};

use super::*;
use crate::{
    argocd::secret::{TYPE_LABEL, put},
    integrations::Integrations,
    usage::{Source, Usage},
};

const NAMESPACE: &str = "tool";

fn secret(name: &str, labels: Value, data: &[(&str, &str)]) -> Secret {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": labels});
    let mut secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
    data.iter()
        .for_each(|(key, value)| put(&mut secret, key, value));
    secret
}

fn argocds(name: &str) -> Secret {
    let labels = json!({(TYPE_LABEL.0): TYPE_LABEL.1, "env": "prod"});
    secret(
        name,
        labels,
        &[("name", name), ("server", &format!("https://{name}"))],
    )
}

fn fluxs(cluster: &str) -> Secret {
    let name = format!("fleet-kubeconfig-{cluster}");
    secret(&name, json!({COPY_OF: cluster}), &[("value", "…")])
}

fn edited(mut secret: Secret, edit: impl FnOnce(&mut Secret)) -> Secret {
    edit(&mut secret);
    secret
}

/// On this hub an ApplicationSet selects `env=prod`, and only the cluster `used` has any users.
fn judge(old: Option<&Secret>, new: Option<&Secret>, is_by_controller: bool) -> Verdict {
    let file = "publish: [{kind: argocd, namespace: tool}, {kind: flux, namespace: tool}]";
    let owners = json!([{"kind": "ApplicationSet", "name": "web"}]);
    let metadata = json!({"name": "web", "namespace": NAMESPACE, "ownerReferences": owners});
    let mut usage = Usage::default();
    for source in Source::of_integrations(&Integrations::parse(file).unwrap(), "registry") {
        let spec = json!({
            "destination": {"name": "used"},
            "kubeConfig": {"secretRef": {"name": "fleet-kubeconfig-used"}},
        });
        let object = match source.resource.as_str() {
            "secrets" => json!(argocds("used")),
            _ => json!({"metadata": metadata, "spec": spec}),
        };
        let (kind, text) = (source.kind().unwrap().name.into(), object.to_string());
        let entry = source.entry(&kind, Node::parse(text.as_bytes()).unwrap());
        usage.add(&entry).unwrap();
    }
    let generator = json!({"clusters": {"selector": {"matchLabels": {"env": "prod"}}}});
    let template = json!({"metadata": {"name": "web-{{name}}"}, "spec": {"destination": {"name": "{{name}}"}}});
    let set =
        json!({"metadata": metadata, "spec": {"generators": [generator], "template": template}});
    let sets = [ApplicationSet::read(
        Node::parse(set.to_string().as_bytes()).unwrap(),
    )];

    let write = SecretWrite {
        old,
        secret: new.or(old).unwrap(),
        is_delete: new.is_none(),
        namespace: NAMESPACE,
        is_guarded: true,
        is_by_controller,
        now: Timestamp::UNIX_EPOCH,
    };
    let mut evidence = Evidence {
        cached: &usage,
        application_sets: None,
        fresh_usage: None,
    };
    loop {
        match write.judge(&evidence).unwrap() {
            Verdict::NeedsSets => assert!(evidence.application_sets.replace(&sets).is_none()),
            Verdict::NeedsUsage => assert!(evidence.fresh_usage.replace(&usage).is_none()),
            verdict => return verdict,
        }
    }
}

fn refusing_rule(old: Option<&Secret>, new: Option<&Secret>) -> Option<Rule> {
    match judge(old, new, false) {
        Verdict::Refuse(refusal) => Some(refusal.rule),
        _ => None,
    }
}

#[test]
fn only_a_secret_without_users_may_be_lost() {
    type Edit = fn(&mut Secret);
    let unlabel: Edit = |it| it.metadata.labels = None;
    let empty: Edit = |it| it.data = None;
    let rename: Edit = |it| put(it, "name", "other");
    let garble: Edit = |it| put(it, "config", "{");
    for (cluster, rule) in [("used", Some(Rule::InUse)), ("unused", None)] {
        let argocd = (argocds(cluster), vec![unlabel, empty, rename, garble]);
        for (old, edits) in [argocd, (fluxs(cluster), vec![unlabel, empty])] {
            assert_eq!(refusing_rule(Some(&old), None), rule);
            for edit in edits {
                assert_eq!(
                    refusing_rule(Some(&old), Some(&edited(old.clone(), edit))),
                    rule
                );
            }
        }
    }
}

#[test]
fn a_second_cluster_may_not_take_a_name_that_is_in_use() {
    let twin = edited(argocds("twin"), |it| put(it, "name", "used"));
    assert_eq!(refusing_rule(None, Some(&twin)), Some(Rule::InUse));
    assert_eq!(refusing_rule(None, Some(&argocds("new"))), None);
}

#[test]
fn leaving_a_selector_takes_the_annotation_even_from_the_controller() {
    let old = argocds("used");
    let mut new = edited(old.clone(), |it| _ = it.labels_mut().remove("env"));
    for is_by_controller in [false, true] {
        let verdict = judge(Some(&old), Some(&new), is_by_controller);
        assert!(matches!(verdict, Verdict::Refuse(it) if it.rule == Rule::Selector));
    }
    new.annotations_mut()
        .insert(LEAVE.into(), "tool/web".into());
    assert_eq!(judge(Some(&old), Some(&new), false), Verdict::Allow);
}

#[test]
fn only_the_override_lets_the_controller_delete_a_copy_that_is_in_use() {
    let mut copy = fluxs("used");
    assert!(matches!(judge(Some(&copy), None, true), Verdict::Refuse(_)));
    (copy.annotations_mut()).insert(FORCE_DETACH_UNTIL.into(), "1970-01-01T00:01:00Z".into());
    assert!(matches!(judge(Some(&copy), None, true), Verdict::Forced(_)));
}
