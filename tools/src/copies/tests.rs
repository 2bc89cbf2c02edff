use fleet_core::{
    Connection, Credential, Server, Trust,
    credential::Token,
    keys::{annotation, label},
    labels::parse_pairs,
    secret,
};
use k8s_openapi::api::core::v1::Secret;
use kube_core::ResourceExt;
use serde_json::{Value, json};

use super::*;
use crate::{
    Cluster, Tool,
    argocd::{Limits, origin::Origin, secret as argocd},
    integrations::Publish,
};

fn connection(host: &str, token: &str) -> Connection {
    Connection {
        server: Server::new(host.parse().unwrap(), Trust::SystemRoots),
        credential: Credential::Token(Token::new(token).unwrap()),
    }
}

fn cluster(name: &str, connection: &Connection, labels: &str) -> Secret {
    let mut stored = Secret::default();
    stored.metadata.name = Some(name.into());
    stored.metadata.labels = parse_pairs(labels).ok();
    secret::store(&mut stored, connection);
    stored
}

fn fleet(namespace: &str, clusters: &[&Secret]) -> Clusters {
    Clusters::new(namespace, clusters.iter().map(|&it| it.clone().into()))
}

fn target(tool: Tool, secrets: &[&Secret]) -> Destination {
    let found = secrets.iter().map(|&it| Found::read(tool, it.clone()));
    Destination::new(
        tool.format().unwrap(),
        Publish::new(tool, "tool".into()),
        found,
    )
}

fn argocds_own(name: &str, server: &str, config: &Value) -> Secret {
    let mut secret = Secret::default();
    secret.metadata.name = Some("theirs".into());
    secret.metadata.namespace = Some("tool".into());
    let (key, value) = argocd::TYPE_LABEL;
    secret.labels_mut().insert(key.into(), value.into());
    argocd::put(&mut secret, "name", name);
    argocd::put(&mut secret, "server", server);
    argocd::put(&mut secret, "config", &config.to_string());
    secret
}

/// The copy that the next write would store.
fn written(target: &Destination, clusters: &Clusters, name: &str) -> Secret {
    match target.plan(clusters, name) {
        Step::Create(wanted) | Step::Update { wanted, .. } => *wanted,
        _ => panic!("nothing is to be written"),
    }
}

fn reason(target: &Destination, clusters: &Clusters, name: &str) -> &'static str {
    match target.plan(clusters, name) {
        Step::Blocked(obstacle) => obstacle.reason(),
        _ => "none",
    }
}

#[test]
fn a_copy_reads_back_as_its_connection_and_is_then_in_step() {
    let mut full = connection("h/path", "t");
    full.server.proxy = "socks5://user:password@proxy:1080".parse().ok();
    full.server.tls_server_name = "other".try_into().ok();
    let clusters = fleet("r", &[&cluster("a", &full, "env=prod")]);
    for tool in [Tool::ArgoCd, Tool::Flux] {
        let copy = written(&target(tool, &[]), &clusters, "a");
        assert_eq!(tool.format().unwrap().connection(&copy), Some(full.clone()));
        assert!(!copy.labels().contains_key(label::CREDENTIAL_TYPE));
        let settled = target(tool, &[&copy]);
        assert!(matches!(settled.plan(&clusters, "a"), Step::InStep(_)));
    }
}

#[test]
fn only_a_label_that_was_carried_and_still_would_be_is_removed() {
    let stored = connection("h", "t");
    let before = fleet("r", &[&cluster("a", &stored, "env=prod,tier=1")]);
    let mut copy = written(&target(Tool::Flux, &[]), &before, "a");
    copy.labels_mut().insert("theirs".into(), "x".into());

    let mut narrowed = target(Tool::Flux, &[&copy]);
    narrowed.entry.labels = Some(["env".into(), "theirs".into()].into());
    let copy = written(&narrowed, &fleet("r", &[&cluster("a", &stored, "")]), "a");
    let has = |key| copy.labels().contains_key(key);
    assert_eq!(["env", "tier", "theirs"].map(has), [false, true, true]);
}

#[test]
fn argo_cd_never_gets_a_server_or_a_name_twice() {
    let stored = cluster("a", &connection("h", "t"), "");
    let clusters = fleet("r", &[&stored, &cluster("b", &connection("h", "u"), "")]);
    for (name, server) in [("other", "https://H/"), ("a", "https://other")] {
        let theirs = argocds_own(name, server, &json!({}));
        let blocked = reason(&target(Tool::ArgoCd, &[&theirs]), &clusters, "a");
        assert_eq!(blocked, "KnownToArgoCD");
    }
    let mut writing = target(Tool::ArgoCd, &[]);
    writing.claim(&written(&writing, &clusters, "a"));
    let reasons = ["a", "b"].map(|name| reason(&writing, &clusters, name));
    assert_eq!(reasons, ["none", "Duplicate"]);

    let hub = fleet("r", &[&cluster("in-cluster", &connection("h", "t"), "")]);
    let blocked = reason(&target(Tool::ArgoCd, &[]), &hub, "in-cluster");
    assert_eq!(blocked, "KnownToArgoCD");
}

#[test]
fn a_duplicate_that_came_later_holds_up_no_renewal() {
    let before = fleet("r", &[&cluster("a", &connection("h", "t"), "")]);
    let copy = written(&target(Tool::ArgoCd, &[]), &before, "a");
    let theirs = argocds_own("a", "https://h", &json!({}));
    let renewed = connection("h", "new");
    let after = fleet("r", &[&cluster("a", &renewed, "")]);
    let copy = written(&target(Tool::ArgoCd, &[&copy, &theirs]), &after, "a");
    assert_eq!(argocd::connection(&copy), Some(renewed));
}

#[test]
fn another_registry_takes_over_a_copy_only_for_the_same_server() {
    let stored = cluster("a", &connection("h", "t"), "");
    let copy = written(&target(Tool::Flux, &[]), &fleet("old", &[&stored]), "a");
    let target = target(Tool::Flux, &[&copy]);
    let is_deleted = |registry| matches!(target.plan(&fleet(registry, &[]), "a"), Step::Delete(_));
    assert_eq!(["old", "new"].map(is_deleted), [true, false]);
    let stranger = cluster("a", &connection("other", "t"), "");
    let blocked = reason(&target, &fleet("new", &[&stranger]), "a");
    assert_eq!(blocked, "NameTaken");
    let taken_over = written(&target, &fleet("new", &[&stored]), "a");
    assert_eq!(taken_over.annotations()[marks::REGISTRY], "new");
}

#[test]
fn an_imported_secret_keeps_what_argo_cd_goes_by_through_renewal_rename_and_deletion() {
    let config = json!({"bearerToken": "t", "disableCompression": true, "username": "u"});
    let mut copy = argocds_own("Prod EU", "https://h/", &config);
    argocd::put(&mut copy, "project", "team");
    copy.labels_mut().insert(label::COPY_OF.into(), "a".into());
    let mut renamed = cluster("b", &connection("h", "new"), "");
    let record = Origin::record(&Cluster::from(renamed.clone()), &copy);
    let limits = json!({"argocd": {"tool": {"limits": {"project": "team"}}}});
    renamed.annotations_mut().extend([
        (annotation::COPY_LIMITS.into(), limits.to_string()),
        (annotation::IMPORTED_FROM.into(), record),
        (annotation::RENAMED_FROM.into(), "a/uid".into()),
    ]);
    let clusters = fleet("r", &[&renamed]);

    let held = target(Tool::ArgoCd, &[&copy]);
    assert_eq!(reason(&held, &clusters, "b"), "Renaming");
    let handed_over = written(&held, &clusters, "a");
    let made_again = written(&target(Tool::ArgoCd, &[]), &clusters, "b");
    for copy in [&handed_over, &made_again] {
        let kept = ["name", "server", "project"].map(|key| argocd::text(copy, key).unwrap());
        assert_eq!(kept, ["Prod EU", "https://h/", "team"]);
        assert_eq!((&*copy.name_any(), cluster_of(copy)), ("theirs", Some("b")));
    }
    let config: Value = argocd::text(&handed_over, "config")
        .unwrap()
        .parse()
        .unwrap();
    let tls = json!({"insecure": false});
    assert_eq!(
        config,
        json!({"bearerToken": "new", "disableCompression": true, "tlsClientConfig": tls})
    );
}

/// Argo CD's Secret for `host`, labelled as the copy of `label`, and its cluster now called `name`.
fn imported(host: &str, label: &str, name: &str) -> (Secret, Secret) {
    let mut copy = argocds_own(label, &format!("https://{host}"), &json!({}));
    copy.metadata.name = Some(format!("theirs-{host}"));
    copy.labels_mut()
        .insert(label::COPY_OF.into(), label.into());
    let mut stored = cluster(name, &connection(host, "t"), "env=prod");
    let record = Origin::record(&stored.clone().into(), &copy);
    stored
        .annotations_mut()
        .insert(annotation::IMPORTED_FROM.into(), record);
    (copy, stored)
}

#[test]
fn an_imported_secret_never_goes_to_another_member_that_took_its_clusters_name() {
    let (copy, renamed) = imported("h", "prod", "prod-old");
    let other = cluster("prod", &connection("other", "u"), "");
    let mut held = target(Tool::ArgoCd, &[&copy]);
    for selector in [None, "env=prod".parse().ok()] {
        held.entry.selector = selector;
        let followed = written(&held, &fleet("r", &[&renamed, &other]), "prod");
        assert_eq!(cluster_of(&followed), Some("prod-old"));
        assert_eq!(argocd::connection(&followed), Some(connection("h", "t")));
        assert_eq!(reason(&held, &fleet("r", &[&other]), "prod"), "OtherMember");
    }

    // It is the cluster's by its server, or by the record when the cluster has moved.
    let rejoined = cluster("prod", &connection("h", "u"), "env=prod");
    let (_, mut moved) = imported("h", "prod", "prod");
    secret::store(&mut moved, &connection("moved", "u"));
    for (stored, host) in [(rejoined, "h"), (moved, "moved")] {
        let kept = written(&held, &fleet("r", &[&stored]), "prod");
        assert_eq!(argocd::connection(&kept), Some(connection(host, "u")));
    }
}

#[test]
fn imported_secrets_follow_clusters_that_swapped_names() {
    let ((first, b), (second, a)) = (imported("h1", "a", "b"), imported("h2", "b", "a"));
    let clusters = fleet("r", &[&a, &b]);
    let first = written(&target(Tool::ArgoCd, &[&first, &second]), &clusters, "a");
    let second = written(&target(Tool::ArgoCd, &[&first, &second]), &clusters, "b");
    assert_eq!([&first, &second].map(cluster_of), [Some("b"), Some("a")]);
    assert_eq!(argocd::connection(&second), Some(connection("h2", "t")));
}

#[test]
fn an_argo_cd_copy_always_has_its_clusters_latest_leave() {
    let source = |labels, leave: Option<&str>| {
        let mut stored = cluster("a", &connection("h", "t"), labels);
        let leave = leave.map(|sets| (annotation::LEAVE.into(), sets.into()));
        stored.annotations_mut().extend(leave);
        fleet("r", &[&stored])
    };
    for tool in [Tool::ArgoCd, Tool::Flux] {
        let mut copy = written(&target(tool, &[]), &source("env=a", None), "a");
        for (labels, leave) in [("env=b", Some("argocd/web")), ("env=c", None)] {
            copy = written(&target(tool, &[&copy]), &source(labels, leave), "a");
            let on_copy = copy.annotations().get(annotation::LEAVE);
            let is_carried = tool == Tool::ArgoCd;
            assert_eq!(on_copy.map(String::as_str), leave.filter(|_| is_carried));
            let settled = target(tool, &[&copy]);
            let step = settled.plan(&source(labels, Some("argocd/other")), "a");
            assert_eq!(matches!(step, Step::Update { .. }), is_carried);
        }
    }
}

/// Stores what `target` would record on `stored`, and says whether that was anything.
fn record(target: &Destination, stored: &mut Secret) -> bool {
    let records = target.record(&fleet("r", &[stored]), &stored.clone().into());
    let value = records.map(|it| (annotation::COPY_LIMITS.into(), it.to_string()));
    stored.annotations_mut().extend(value.clone());
    value.is_some()
}

#[test]
fn limits_come_back_from_the_last_sight_of_a_copy_or_else_from_the_record() {
    let mut stored = cluster("a", &connection("h", "t"), "");
    stored.metadata.uid = Some("first".into());
    let fresh = target(Tool::ArgoCd, &[]);
    let mut copy = written(&fresh, &fleet("r", &[&stored]), "a");
    argocd::put(&mut copy, "project", "shop");
    let mut watching = target(Tool::ArgoCd, &[&copy]);
    let mut renamed = cluster("b", &connection("moved", "t"), "");
    (renamed.annotations_mut()).insert(annotation::FIRST_UID.into(), "first".into());
    let clusters = fleet("r", &[&renamed]);
    assert!(watching.record_before_delete(&clusters, &copy).is_some());

    watching.reset([]);
    let limits =
        |target, stored: &Secret| Limits::of(&written(target, &fleet("r", &[stored]), "b"));
    assert_eq!(limits(&watching, &renamed), Limits::of(&copy));
    assert!(limits(&fresh, &renamed).is_empty());
    assert!(record(&watching, &mut renamed) && !record(&watching, &mut renamed));
    assert_eq!(limits(&fresh, &renamed), Limits::of(&copy));

    (renamed.annotations_mut()).insert(annotation::COPY_LIMITS.into(), "{".into());
    assert_eq!(reason(&fresh, &fleet("r", &[&renamed]), "b"), "Invalid");
}

#[test]
fn limits_that_an_earlier_import_recorded_count_until_others_are_seen() {
    let mut stored = cluster("a", &connection("h", "t"), "");
    let data = json!({"name": "a", "server": "https://h", "project": "shop"});
    let origin = json!({"tool": {"secret": "theirs", "data": data}}).to_string();
    (stored.annotations_mut()).insert(annotation::IMPORTED_FROM.into(), origin);
    let fresh = target(Tool::ArgoCd, &[]);
    let mut copy = written(&fresh, &fleet("r", &[&stored]), "a");
    assert_eq!(argocd::text(&copy, "project"), Some("shop"));

    copy.data.as_mut().unwrap().remove("project");
    assert!(record(&target(Tool::ArgoCd, &[&copy]), &mut stored));
    assert!(Limits::of(&written(&fresh, &fleet("r", &[&stored]), "a")).is_empty());
}

#[test]
fn a_secret_whose_import_has_not_ended_is_given_back_and_never_deleted() {
    let (mut copy, _) = imported("h", "prod", "prod");
    let nobody = fleet("r", &[]);
    let ended = target(Tool::ArgoCd, &[&copy]);
    assert!(matches!(ended.plan(&nobody, "prod"), Step::Delete(_)));
    (copy.annotations_mut()).insert(marks::IMPORTING.into(), "true".into());
    let given_back = written(&target(Tool::ArgoCd, &[&copy]), &nobody, "prod");
    assert_eq!(
        (cluster_of(&given_back), &given_back.data),
        (None, &copy.data)
    );
}

#[test]
fn argo_cds_three_states_of_trust_are_told_apart() {
    let trust = |tls: Value| {
        let config = json!({"bearerToken": "t", "tlsClientConfig": tls});
        argocd::access(&argocds_own("a", "https://h", &config)).map(|it| it.server.trust)
    };
    assert_eq!(trust(Value::Null), Ok(Trust::SystemRoots));
    assert_eq!(trust(json!({"insecure": true})), Ok(Trust::Insecure));
    assert!(trust(json!({"caData": "eA=="})).is_err());
}

#[test]
fn a_copy_for_argo_cd_has_a_port_only_if_the_user_wrote_one() {
    let server_of = |stored: &Secret| {
        let copy = written(&target(Tool::ArgoCd, &[]), &fleet("r", &[stored]), "a");
        argocd::text(&copy, "server").unwrap().to_owned()
    };
    let mut stored = cluster("a", &connection("https://h/path", "t"), "");
    assert_eq!(
        argocd::text(&stored, "endpoint"),
        Some("https://h:443/path")
    );
    assert_eq!(server_of(&stored), "https://h/path");
    for (address, server) in [
        ("https://h:443/path", "https://h/path"),
        ("https://moved:443", "https://moved:443"),
    ] {
        secret::store(&mut stored, &connection(address, "renewed"));
        assert_eq!(server_of(&stored), server);
    }

    let mut authored = Secret::default();
    authored
        .labels_mut()
        .insert(label::CLUSTER.into(), "true".into());
    let kubeconfig = String::from_utf8(secret::kubeconfig_for("a", &connection("h", "t"))).unwrap();
    argocd::put(
        &mut authored,
        "kubeconfig",
        &kubeconfig.replace(":443\"", "\""),
    );
    let (policy, now) = (Default::default(), Default::default());
    let completed = fleet_core::complete::complete(None, (&authored).into(), "me", &policy, now);
    (stored.metadata.annotations, stored.data) =
        (Some(completed.annotations), Some(completed.data));
    assert_eq!(server_of(&stored), "https://h");
}

#[test]
fn no_tools_tracking_label_reaches_a_copy() {
    for key in [
        "generate.kyverno.io/policy-name",
        "objectset.rio.cattle.io/hash",
    ] {
        let stored = cluster("a", &connection("h", "t"), &format!("{key}=x"));
        let copy = written(&target(Tool::Flux, &[]), &fleet("r", &[&stored]), "a");
        assert!(!copy.labels().contains_key(key), "{key}");
    }
}

#[test]
fn a_profile_keeps_a_member_id_that_somebody_else_gave_it() {
    use crate::clusterprofile::{Inventory, PROFILES, Profile, Step};
    const ID: &str = "multicluster.x-k8s.io/inventory-member-id";
    let kind = kube_core::GroupVersionKind::gvk(PROFILES.group, "v1alpha2", PROFILES.kind);
    let inventory = Inventory {
        entry: &Publish::new(Tool::ClusterProfile, "tool".into()),
        resource: &kube_core::ApiResource::from_gvk(&kind),
        integrations: &Default::default(),
        has_health: false,
        has_kubeconfig: Some(false),
    };
    let settled = |mut profile: Option<Profile>, id: &str| {
        let mut stored = cluster("a", &connection("h", "t"), "");
        (stored.annotations_mut()).insert(annotation::CLUSTER_ID.into(), id.into());
        while let Step::Create(next) | Step::Update(next) | Step::UpdateStatus(next) =
            inventory.plan(&fleet("r", &[&stored]), "a", profile.as_ref())
        {
            profile = Some(next);
        }
        profile.unwrap()
    };
    let mut profile = settled(Some(settled(None, "first")), "rebuilt");
    assert_eq!(profile.labels()[ID], "rebuilt");
    profile.labels_mut().insert(ID.into(), "ocms".into());
    assert_eq!(settled(Some(profile), "rebuilt").labels()[ID], "ocms");
}
