//! The `capi` controller, and the whole way from a Cluster to its end.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use fleet_tests::fixtures::argocd;
use fleet_tests::objects::text;
use fleet_tests::proxy::Action;
use fleet_tests::{Kubeconfig, Proxy, eventually, kinds, scratch, unbase64, unique};
use http::Method;
use serde_json::{Value, json};

use super::{ARGOCD, FLUX, Stage, measured, stage, stored};
use crate::gitops::PROBE;
use crate::hub::{asked, count};
use crate::objects::*;

pub const JOINED_FROM: &str = "kubectl-fleet.dev/joined-from";

/// Makes a Cluster whose control plane is up, with these labels and its kubeconfig.
pub async fn provision(
    hub: &Kubeconfig,
    path: &str,
    labels: Value,
    admin: &Kubeconfig,
) -> Result<()> {
    declare(hub, path, labels, admin).await?;
    set_cluster_status(hub, path, "Provisioned", true).await
}

async fn declare(hub: &Kubeconfig, path: &str, labels: Value, admin: &Kubeconfig) -> Result<()> {
    hub.apply(&kubeconfig_secret(&format!("{path}-kubeconfig"), admin)?)
        .await?;
    let mut object = cluster(path);
    object["metadata"]["labels"] = labels;
    hub.create(&object).await.map(drop)
}

async fn relabel(hub: &Kubeconfig, path: &str, labels: Value) -> Result<()> {
    let patch = json!({"metadata": {"labels": labels}});
    hub.patch(CLUSTER, path, &patch).await.map(drop)
}

pub async fn labelled(hub: &Kubeconfig, secret: &str, key: &str, value: Value) -> Result<Value> {
    once(hub, kinds::SECRET, secret, |secret| {
        secret["metadata"]["labels"][key] == value
    })
    .await
}

/// Does what Argo CD does, and fails if the copy ever holds a token that has been revoked.
async fn read_through_copy(hub: &Stage, name: &str, member: &Kubeconfig) -> Result<String> {
    let token = async || {
        let copy = hub
            .get(kinds::SECRET, &format!("{ARGOCD}/fleet-cluster-{name}"))
            .await?;
        let config: Value = serde_json::from_str(&unbase64(&copy["data"]["config"])?)?;
        anyhow::Ok(text(&config["bearerToken"])?.to_owned())
    };
    let held = token().await?;
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    member
        .with_token(&held)?
        .request(Method::POST, PROBE, &review)
        .await?
        .success()?;
    let is_valid = hub.valid_tokens(name).await?.contains(&held);
    ensure!(
        is_valid || token().await? != held,
        "the copy's token is revoked"
    );
    Ok(held)
}

#[tokio::test]
async fn a_cluster_is_joined_published_rotated_reported_and_detached() -> Result<()> {
    let hub = stage().await?;
    let address = Proxy::start(&hub.servers.member)?;
    let (admin, name) = (address.admin().clone(), unique("east"));
    let (path, secret) = (format!("clusters/{name}"), stored(&name));
    let copies = [
        format!("{ARGOCD}/fleet-cluster-{name}"),
        format!("{FLUX}/fleet-kubeconfig-{name}"),
    ];
    let pod = hub.replica().start().await?;

    let labels = json!({"publish": "yes", "env": "prod", "tier": "gold", "cluster.x-k8s.io/cluster-name": name});
    declare(&hub, &path, labels, &admin).await?;
    hub.idle(&pod).await?;
    assert!(address.requests().is_empty());
    set_cluster_status(&hub, &path, "Provisioned", true).await?;
    told(&hub, &path, "Joined", &name).await?;
    let item = hub.shown(&name, "Healthy").await?;
    assert_eq!(
        item["labels"],
        json!({"publish": "yes", "env": "prod", "tier": "gold"})
    );
    let first = hub.token(&name).await?;
    assert!(first != admin.token()?);
    for copy in &copies {
        labelled(&hub, copy, "env", json!("prod")).await?;
    }
    hub.fleet(format!("describe {name}"))
        .ok()
        .await?
        .stdout_has(&format!("capi/{path}"))?;

    // Labels follow, but not out of an ApplicationSet that deploys there.
    hub.fleet(format!("labels add {name} own=kept"))
        .ok()
        .await?;
    relabel(&hub, &path, json!({"tier": null})).await?;
    let member = labelled(&hub, &secret, "tier", Value::Null).await?;
    assert_eq!(member["metadata"]["labels"]["own"], "kept");
    let set = hub
        .create(&argocd::application_set(
            ARGOCD,
            "web",
            json!({"env": "prod"}),
        ))
        .await?;
    hub.create(&argocd::generated(&set, &name, admin.server()))
        .await?;
    relabel(&hub, &path, json!({"env": "dev"})).await?;
    told(&hub, &path, "NotInStep", "ApplicationSet").await?;
    labelled(&hub, &secret, "env", json!("prod")).await?;
    relabel(&hub, &path, json!({"env": "prod"})).await?;

    let is_rotated = Cell::new(false);
    let read = async {
        while read_through_copy(&hub, &name, &admin).await? == first || !is_rotated.get() {}
        anyhow::Ok(())
    };
    let rotate = async {
        hub.backdate(&name).await?;
        hub.rotated(&name, &first).await?;
        is_rotated.set(true);
        Ok(())
    };
    tokio::try_join!(read, rotate)?;

    // It dies. That is no change to a copy, and no ground for a detach while its Cluster exists.
    let versions = async || {
        let [argocd, flux] = copies.each_ref().map(|copy| hub.get(kinds::SECRET, copy));
        let (argocd, flux) = tokio::try_join!(argocd, flux)?;
        anyhow::Ok([argocd, flux].map(|copy| copy["metadata"]["resourceVersion"].clone()))
    };
    let before = versions().await?;
    drop(address);
    hub.shown(&name, "Refused").await?;
    told(&hub, &secret, "Refused", "").await?;
    measured(&pod, "fleet_member_up", &name, |up| up == 0.0).await?;
    assert_eq!(versions().await?, before);
    assert!(hub.get(CLUSTER, &path).await?["metadata"]["finalizers"].is_null());

    hub.delete(CLUSTER, &path).await?;
    told(&hub, &secret, "NotDetached", "in use").await?;
    clear(&hub, argocd::APPLICATION, ARGOCD).await?;
    told(&hub, &secret, "Detached", "has gone").await?;
    for gone in copies.iter().chain([&secret]) {
        hub.gone(kinds::SECRET, gone).await?;
    }
    assert!(!pod.logs().contains(admin.token()?) && !pod.logs().contains(&first));
    assert_eq!(
        pod.metric("fleet_controller_watch_errors_total", &[])
            .await?,
        0.0
    );
    Ok(())
}

async fn found_by_doctor(hub: &Stage, subject: &str, words: &str) -> Result<()> {
    eventually("doctor's finding", || async {
        let report = hub.fleet("doctor").run().await?.exited(1)?;
        let is_it = |line: &str| line.contains(subject) && line.contains(words);
        ensure!(report.stdout.lines().any(is_it), "{report}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_join_that_keeps_failing_writes_nothing_and_is_reported_until_it_passes() -> Result<()> {
    let hub = stage().await?;
    let (name, pod) = (unique("east"), hub.replica().start().await?);
    let path = format!("clusters/{name}");
    hub.member
        .intercept(|request| match request.path.ends_with("/serviceaccounts") {
            true => Action::Fail(403, "kube-system is managed".into()),
            false => Action::Forward,
        });
    let accounts = "delete serviceaccounts -n kube-system -l kubectl-fleet.dev/account";
    hub.servers.member.kubectl(accounts).ok().await?;
    provision(&hub, &path, json!({}), hub.member.admin()).await?;
    told(&hub, &path, "JoinFailed", "is managed").await?;
    hub.to_hub.forget();
    let accounts = "/api/v1/namespaces/kube-system/serviceaccounts";
    let tries = count(&hub.member, Method::POST, accounts);
    asked(&pod, &hub.member, Method::POST, accounts, tries + 3).await?;
    assert!(
        hub.to_hub
            .writes()
            .iter()
            .all(|it| !it.path.contains("/secrets"))
    );
    found_by_doctor(&hub, &path, "JoinFailed").await?;

    hub.member.restore();
    told(&hub, &path, "Joined", "").await?;
    eventually("the reports to end", || async {
        ensure!(!pod.metrics().await?.contains(&path));
        hub.fleet("doctor").run().await?.lacks(&path)
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_cluster_that_may_not_join_is_told_why_and_takes_nothing_over() -> Result<()> {
    let hub = stage().await?;
    let (other, none) = (crate::member().await?.admin(), || json!({}));
    let [name, by_hand, itself, left_out, unsafe_one] =
        ["east", "by-hand", "hub", "left-out", "exec"].map(unique);
    hub.fleet(format!("join {other} --name {by_hand}"))
        .ok()
        .await?;
    let pod = hub.replica().start().await?;
    provision(
        &hub,
        &format!("clusters/{left_out}"),
        json!({"fleet": "no"}),
        hub.member.admin(),
    )
    .await?;
    provision(
        &hub,
        &format!("clusters/{name}"),
        none(),
        hub.member.admin(),
    )
    .await?;
    told(&hub, &format!("clusters/{name}"), "Joined", "").await?;
    let data = async |name| anyhow::Ok(hub.get(kinds::SECRET, &stored(name)).await?["data"].take());
    let before = (data(&name).await?, data(&by_hand).await?);

    for (path, admin, reason, words) in [
        (
            format!("rivals/{name}"),
            other,
            "NameTaken",
            "{name}.{namespace}",
        ),
        (
            format!("clusters/{by_hand}"),
            other,
            "AlreadyJoined",
            "left alone",
        ),
        ("rivals/local".into(), other, "ReservedName", "reserved"),
        (
            format!("clusters/{itself}"),
            hub.admin(),
            "IsTheHub",
            "local",
        ),
    ] {
        provision(&hub, &path, json!({"env": "rival"}), admin).await?;
        told(&hub, &path, reason, words).await?;
    }
    let path = format!("rivals/{unsafe_one}");
    let marker = scratch::folder("capi")?.join("ran");
    provision(&hub, &path, none(), other).await?;
    for (word, kubeconfig) in kubeconfigs_that_reach_outside(other, &marker)? {
        hub.apply(&secret(
            &format!("{path}-kubeconfig"),
            &[("value", &kubeconfig)],
        ))
        .await?;
        told(&hub, &path, "JoinFailed", word).await?;
    }
    assert!(!marker.exists());
    for (cluster, reason) in [
        (format!("rivals/{name}"), "NameTaken"),
        (path, "JoinFailed"),
    ] {
        measured(&pod, "fleet_auto_join_failing", &cluster, |it| it == 1.0).await?;
        found_by_doctor(&hub, &cluster, reason).await?;
    }
    found_by_doctor(&hub, "integrations.yaml", "could give itself any label").await?;
    let doctor = hub.fleet("doctor").run().await?;
    doctor
        .lacks(&itself)?
        .lacks(&format!("clusters/{by_hand}"))?;

    assert!((data(&name).await?, data(&by_hand).await?) == before);
    let listed = hub.fleet("list").ok().await?.lacks("rival")?;
    assert_eq!(listed.stdout.lines().count(), 5, "{}", listed.stdout);
    let left_alone = hub.get(kinds::SECRET, &stored(&by_hand)).await?;
    assert!(left_alone["metadata"]["annotations"][JOINED_FROM].is_null());
    assert!(!pod.logs().contains(other.token()?));
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_token_of_15_minutes_is_used_and_never_stored_even_for_a_narrow_role()
-> Result<()> {
    let hub = stage().await?;
    let member = &hub.servers.member;
    // An account keeps its role, and other tests have bound this hub's to cluster-admin.
    let unbind = member.kubectl(
        "delete -n kube-system serviceaccount,clusterrolebinding -l kubectl-fleet.dev/account",
    );
    unbind.clone().ok().await?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["*"]}]);
    let brief_admin = async |account: &str| {
        member.user(account, &everything).await?;
        let token = member.kubectl(format!("create token {account} -n default --duration 15m"));
        hub.member
            .admin()
            .with_token(token.ok().await?.stdout.trim())
    };
    let [cluster, first, second] = ["eks", "first", "second"].map(unique);
    let (path, name) = (format!("narrow/{cluster}"), format!("narrow-{cluster}"));
    let pod = hub.replica().start().await?;
    let admin = brief_admin(&first).await?;
    provision(&hub, &path, json!({"env": "prod", "unlisted": "x"}), &admin).await?;
    told(&hub, &path, "Joined", &name).await?;
    let item = hub.shown(&name, "Healthy").await?;
    assert!(item["credentialExpires"].is_null() && item["labels"] == json!({"env": "prod"}));
    let minted = hub.token(&name).await?;
    assert!(minted != admin.token()?);

    // That token ends and Cluster API writes the next, which is no reason to write anything.
    hub.to_hub.forget();
    member.delete(kinds::CLUSTER_ROLE_BINDING, &first).await?;
    member
        .delete(kinds::SERVICE_ACCOUNT, &format!("default/{first}"))
        .await?;
    hub.apply(&kubeconfig_secret(
        &format!("{path}-kubeconfig"),
        &brief_admin(&second).await?,
    )?)
    .await?;
    hub.idle(&pod).await?;
    hub.fleet(format!("probe {name}")).ok().await?;
    let writes = hub.to_hub.writes();
    assert!(
        writes.iter().all(|write| write.path.contains("/leases")),
        "{writes:#?}"
    );

    // The role may not make tokens, so the rotation borrows the kubeconfig of the day.
    let secrets = member.collection(kinds::SECRET, "kube-system").await?;
    let refused = member
        .with_token(&minted)?
        .request(Method::GET, &secrets, &Value::Null)
        .await?;
    assert_eq!(refused.status, 403);
    hub.backdate(&name).await?;
    hub.rotated(&name, &minted).await.context(pod.logs())?;
    unbind.ok().await.map(drop)
}

#[tokio::test]
async fn a_member_whose_ca_changed_unannounced_gets_that_of_its_clusters_kubeconfig() -> Result<()>
{
    let hub = stage().await?;
    let (name, admin) = (unique("east"), hub.member.admin());
    let (path, secret) = (format!("clusters/{name}"), stored(&name));
    let pod = hub.replica().start().await?;
    provision(&hub, &path, json!({}), admin).await?;
    told(&hub, &path, "Joined", &name).await?;

    let former = fleet_tests::pki::Authority::new("former")?.pem();
    let as_ours = hub.locate(kinds::SECRET, &secret).await? + "?fieldManager=kubectl-fleet";
    let patch = json!({"data": {"ca.crt": fleet_tests::base64(former)}});
    hub.request(Method::PATCH, &as_ours, &patch)
        .await?
        .success()?;
    let has_learned = || async {
        let stored = hub.get(kinds::SECRET, &secret).await?;
        anyhow::ensure!(stored["data"]["ca.crt"] == fleet_tests::base64(admin.ca_pem()));
        Ok(())
    };
    pod.until("the Cluster's CA to be stored", has_learned)
        .await
}
