//! `import argocd`.

use anyhow::{Result, bail};
use fleet_tests::fixtures::{self, REGISTRY};
use fleet_tests::pki::{self, Authority};
use fleet_tests::{Kubeconfig, Proxy, base64, kinds, net};
use http::Method;
use serde_json::{Value, json};

use super::rig::*;

const THEIRS: &str = "argocd/theirs";

fn config(member: &Kubeconfig, token: &str) -> Value {
    let tls = json!({"insecure": false, "caData": base64(member.ca_pem())});
    json!({"bearerToken": token, "tlsClientConfig": tls, "disableCompression": true})
}

/// All that Argo CD goes by.
fn essence(secret: &Value) -> Value {
    let mut labels = secret["metadata"]["labels"].clone();
    labels.as_object_mut().map(|labels| labels.remove(COPY_OF));
    json!([secret["metadata"]["uid"], labels, secret["data"]])
}

#[tokio::test]
async fn an_import_changes_nothing_that_argo_cd_goes_by() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let server = format!("{}/", member.server());
    let login = config(member, member.token()?);
    let mut theirs = argocds_own("theirs", "Prod EU", &server, &login);
    theirs["metadata"]["labels"]["env"] = json!("prod");
    theirs["metadata"]["labels"]["app.kubernetes.io/instance"] = json!("clusters");
    for (key, value) in [("project", "p"), ("namespaces", "a,b"), ("shard", "1")] {
        theirs["stringData"][key] = json!(value);
    }
    let before = rig.create(&theirs).await?;
    let hub = argocds_own("hub", "here", "https://kubernetes.default.svc", &json!({}));
    rig.create(&hub).await?;

    let completed = rig.fleet("__complete import argocd P").ok().await?;
    assert_eq!(completed.stdout, "Prod EU\n:4\n");
    for dry_run in ["--dry-run", "--dry-run=server -l env=prod"] {
        let rehearsed = rig.fleet(format!("import argocd {dry_run}")).ok().await?;
        rehearsed.stdout_has("\"prod-eu\" imported")?;
    }
    assert!(rig.list(kinds::SECRET, REGISTRY).await?.is_empty());
    assert_eq!(rig.get(kinds::SECRET, THEIRS).await?, before);

    let imported = rig.fleet("import argocd").ok().await?;
    imported.stdout_has("\"here\" skipped: it is the hub")?;
    let listed = rig.fleet("list -l env=prod").ok().await?;
    listed.stdout_has("prod-eu")?.lacks("instance")?;
    rig.at_rest(2).await?;
    let adopted = rig.get(kinds::SECRET, THEIRS).await?;
    assert_eq!(adopted["metadata"]["labels"][COPY_OF], "prod-eu");
    assert_eq!(essence(&adopted), essence(&before));
    let rerun = rig.fleet("import argocd theirs").ok().await?;
    rerun.stdout_has("unchanged")?;
    assert_eq!(rig.get(kinds::SECRET, THEIRS).await?, adopted);

    rig.fleet("rename prod-eu eu").ok().await?;
    let follows = |it: &Value| it["metadata"]["labels"][COPY_OF] == "eu";
    assert_eq!(
        essence(&rig.until(THEIRS, follows).await?),
        essence(&before)
    );

    let renew = format!("join {member} --name eu --service-account --overwrite");
    rig.fleet(renew).ok().await?;
    let token = rig.stored_token("eu").await?;
    let renewed = rig.holding(THEIRS, &token).await?;
    rig.delete(kinds::SECRET, THEIRS).await?;
    let made_again = rig.holding(THEIRS, &token).await?;
    for key in ["name", "server", "project", "namespaces", "shard"] {
        assert_eq!(renewed["data"][key], before["data"][key]);
        assert_eq!(made_again["data"][key], before["data"][key]);
    }
    assert_eq!(rig.list(kinds::SECRET, ARGOCD).await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_has_joined_is_adopted_and_argo_cds_own_renewal_is_not_undone() -> Result<()>
{
    let rig = rig("").await?;
    let member = member().await?;
    let by_command = json!({"execProviderConfig": {"command": "login"}});
    let theirs = argocds_own("theirs", "prod", member.server(), &by_command);
    rig.create(&theirs).await?;
    let unstorable = rig
        .fleet("import argocd")
        .fails("through a command")
        .await?;
    unstorable.stderr_has("join --service-account")?;
    let join = format!("join {member} --name a --service-account --labels env=prod");
    rig.fleet(join).ok().await?;
    rig.fleet("import argocd").fails("the label env").await?;

    let label = json!({"metadata": {"labels": {"env": "prod"}}});
    let before = rig.patch(kinds::SECRET, THEIRS, &label).await?;
    let token = rig.stored_token("a").await?;
    let adopted = rig.fleet("import argocd").ok().await?;
    (adopted.stdout_has("joined already")?).stderr_has("install --publish argocd")?;
    assert_eq!(rig.stored_token("a").await?, token);
    rig.configure("integrations.yaml", BOTH).await?;
    rig.at_rest(2).await?;
    let now = rig.get(kinds::SECRET, THEIRS).await?;
    assert_eq!(essence(&now), essence(&before));

    // As after `argocd cluster rotate-auth`: the stored token is dead, and Argo CD's works.
    rig.pod.stop().await?;
    let dead = json!({"stringData": {"token": "revoked"}});
    rig.edit(&source("a"), dead).await?;
    let renewal = config(member, member.token()?).to_string();
    rig.edit(THEIRS, json!({"stringData": {"config": renewal}}))
        .await?;
    let rerun = rig.fleet("import argocd").ok().await?;
    rerun.stdout_has("\"a\" renewed")?;
    assert_eq!(rig.stored_token("a").await?, member.token()?);

    rig.proxy.forget();
    let again = config(member, "newer").to_string();
    rig.edit(THEIRS, json!({"stringData": {"config": again}}))
        .await?;
    rig.pod.restart().await?;
    rig.holding(&for_flux("a"), member.token()?).await?;
    rig.at_rest(2).await?;
    assert_eq!(
        token_in_copy(&rig.get(kinds::SECRET, THEIRS).await?)?,
        "newer"
    );
    Ok(())
}

#[tokio::test]
async fn a_dead_credential_of_argo_cd_gives_way_and_a_rerun_follows_a_rename() -> Result<()> {
    let (rig, member) = (rig("").await?, member().await?);
    let dead = config(member, "revoked");
    let theirs = argocds_own("theirs", "prod", member.server(), &dead);
    rig.create(&theirs).await?;
    rig.fleet(format!("join {member} --name prod")).ok().await?;
    let imported = rig.fleet("import argocd").ok().await?;
    imported.stdout_has("the member refuses Argo CD's credential")?;

    rig.fleet("rename prod prod-old").ok().await?;
    rig.store("prod", |_| {}).await?;
    let described = rig.fleet("describe prod").ok().await?;
    (described.stdout_has(&format!("remove its label {COPY_OF}"))?).lacks("add one")?;
    let rerun = rig.fleet("import argocd").ok().await?;
    rerun.stdout_has("\"prod-old\" imported")?;

    rig.configure("integrations.yaml", BOTH).await?;
    let token = rig.stored_token("prod-old").await?;
    let copy = rig.holding(THEIRS, &token).await?;
    assert_eq!(copy["metadata"]["labels"][COPY_OF], "prod-old");
    Ok(())
}

/// A hub without a publish entry, on which Argo CD's Secret has been imported as `prod`.
async fn imported_alone() -> Result<(Rig, &'static Kubeconfig)> {
    let (rig, member) = (rig("").await?, member().await?);
    let config = config(member, member.token()?);
    rig.create(&argocds_own("theirs", "prod", member.server(), &config))
        .await?;
    rig.fleet("import argocd").ok().await?;
    Ok((rig, member))
}

#[tokio::test]
async fn an_imported_secret_follows_the_rename_of_a_cluster_that_joined_again() -> Result<()> {
    let (rig, member) = imported_alone().await?;
    let uid = rig.present(THEIRS).await?["metadata"]["uid"].clone();
    let rejoin = async |name: &str| {
        rig.fleet(format!("detach {name}")).ok().await?;
        rig.fleet(format!("join {member} --name {name}")).ok().await
    };
    rejoin("prod").await?;
    rig.fleet("import argocd").ok().await?;
    let stored = rig.present(&source("prod")).await?;
    assert!(stored["metadata"]["annotations"]["kubectl-fleet.dev/imported-from"].is_string());

    rejoin("prod").await?;
    rig.fleet("rename prod eu").ok().await?;
    rig.configure("integrations.yaml", BOTH).await?;
    let has_followed = |copy: &Value| copy["metadata"]["labels"][COPY_OF] == "eu";
    assert_eq!(
        rig.until(THEIRS, has_followed).await?["metadata"]["uid"],
        uid
    );
    Ok(())
}

#[tokio::test]
async fn a_detach_waits_for_an_imported_secret_to_follow_a_rename() -> Result<()> {
    let (rig, _) = imported_alone().await?;
    rig.fleet("rename prod eu").ok().await?;
    rig.fleet("detach eu")
        .fails("has yet to follow its rename")
        .await?;
    rig.fleet("import argocd").ok().await?;
    rig.fleet("detach eu").ok().await.map(drop)
}

#[tokio::test]
async fn whoever_cannot_see_that_it_has_followed_must_leave_the_token_valid() -> Result<()> {
    let (rig, member) = imported_alone().await?;
    let renew = format!("join {member} --name prod --service-account --overwrite");
    for command in [&renew, "rename prod eu"] {
        rig.fleet(command).ok().await?;
    }
    let rights = json!([
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["eu", "prod"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]},
        {"apiGroups": ["core.oam.dev", "work.open-cluster-management.io"], "resources": ["*"], "verbs": ["list"]},
    ]);
    let operator = rig.user("operator", &rights).await?;
    let detach = |flag| operator.fleet(format!("detach eu {flag}"));
    detach("").fails("you may not read").await?;
    detach("--keep-credential").ok().await.map(drop)
}

#[tokio::test]
async fn an_imported_secret_follows_its_own_cluster_and_not_another_name_of_the_member()
-> Result<()> {
    let (rig, member) = imported_alone().await?;
    let duplicate = format!("join {member} --name alt --allow-duplicate");
    for command in [&duplicate, "rename prod west", "import argocd"] {
        rig.fleet(command).ok().await?;
    }
    let copy_of = |copy: &Value| copy["metadata"]["labels"][COPY_OF].clone();
    assert_eq!(copy_of(&rig.present(THEIRS).await?), "west");

    rig.fleet("rename west zeta").ok().await?;
    rig.configure("integrations.yaml", BOTH).await?;
    let followed = rig.until(THEIRS, |copy| copy_of(copy) != "west").await?;
    assert_eq!(copy_of(&followed), "zeta");
    Ok(())
}

#[tokio::test]
async fn a_rerun_after_a_rename_does_not_hide_a_renewal() -> Result<()> {
    let (rig, member) = imported_alone().await?;
    let renew = format!("join {member} --name prod --service-account --overwrite");
    for command in [&renew, "rename prod eu", "import argocd"] {
        rig.fleet(command).ok().await?;
    }
    rig.configure("integrations.yaml", BOTH).await?;
    rig.holding(THEIRS, &rig.stored_token("eu").await?)
        .await
        .map(drop)
}

#[tokio::test]
async fn an_import_that_a_detach_overtakes_gives_the_secret_back() -> Result<()> {
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let login = config(member, member.token()?);
    let theirs = argocds_own("theirs", "prod", member.server(), &login);
    let before = rig.create(&theirs).await?;
    let proxy = Proxy::start(&rig)?;
    let mut writes = proxy.hold_writes();
    let detach_before_the_label = async {
        let mut is_detached = false;
        while let Some(write) = writes.recv().await {
            if is_detached {
                // The controller is quicker than the import's next write.
                let is_argocds = |it: &Value| it["metadata"]["labels"][COPY_OF].is_null();
                rig.until(THEIRS, is_argocds).await?;
            } else if write.request.path.contains("/secrets/theirs") {
                rig.fleet("detach prod").ok().await?;
                is_detached = true;
            }
            write.release().await;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        import = proxy.admin().fleet("import argocd").fails("was detached") => drop(import?),
        detach = detach_before_the_label => bail!("the proxy ended: {detach:?}"),
    }
    let after = rig.get(kinds::SECRET, THEIRS).await?;
    for part in ["uid", "labels", "annotations"] {
        assert_eq!(after["metadata"][part], before["metadata"][part]);
    }
    Ok(())
}

#[tokio::test]
async fn each_cluster_that_cannot_be_taken_is_named_and_left_alone() -> Result<()> {
    let entry = "publish: [{kind: argocd, namespace: argocd, selector: '!legacy'}]";
    let (rig, member) = (rig("").await?, member().await?);
    let (good, dead) = (config(member, member.token()?), net::dead_url()?);
    let at = |path: &str| format!("{dead}/{path}");
    let aws = json!({"bearerToken": "t", "awsAuthConfig": {"clusterName": "x"}});
    let basic = json!({"username": "u", "password": "p"});
    let cases = [
        ("aws", at("1"), &aws, "AWS identity"),
        ("basic", at("2"), &basic, "username and password"),
        ("broken", at("3"), &json!("text"), "not JSON"),
        ("dead", at("4"), &good, "cannot sign in"),
        ("query", at("5?again"), &good, "a query"),
        ("twin-a", at("6"), &good, "twin-b too"),
        ("twin-b", at("6/"), &good, "twin-a too"),
        ("legacy", at("7"), &good, "selector !legacy"),
        ("owned", at("8"), &good, "ExternalSecret sync keeps"),
        ("local", at("10"), &good, "reserved; join it with --name"),
        ("taken", at("9"), &good, "at another address"),
    ];
    for (name, server, config, _) in &cases {
        let mut secret = argocds_own(name, name, server, config);
        secret["metadata"]["labels"][name] = json!("yes");
        if *name == "owned" {
            let owner = json!({"apiVersion": "x/v1", "kind": "ExternalSecret", "name": "sync", "uid": "u", "controller": true});
            secret["metadata"]["ownerReferences"] = json!([owner]);
        }
        rig.create(&secret).await?;
    }
    rig.store("taken", |_| {}).await?;
    let before = rig.list(kinds::SECRET, ARGOCD).await?;
    rig.create(&argocds_own("works", "works", member.server(), &good))
        .await?;
    // Only now, or the controller could publish "taken" before it has heard of Argo CD's own.
    rig.configure("integrations.yaml", entry).await?;

    let output = rig.fleet("import argocd").fails("11 of 12").await?;
    for (name, _, _, why) in cases {
        let start = format!("cannot import \"{name}\"");
        let mut lines = output.stderr.lines();
        let is_named = lines.any(|line| line.contains(&start) && line.contains(why));
        assert!(is_named, "{name}: {output}");
    }
    output.stdout_has("\"works\" imported")?;
    assert_eq!(rig.list(kinds::SECRET, ARGOCD).await?[..11], before);
    assert_eq!(rig.list(kinds::SECRET, REGISTRY).await?.len(), 2);
    rig.fleet("import argocd absent")
        .fails("has no cluster of that name")
        .await?;
    rig.fleet("import argocd -n argocd")
        .fails("--from-namespace")
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_renewal_says_how_to_end_the_token_that_argo_cd_had() -> Result<()> {
    const STILL_WORKS: &str = "the credential that Argo CD had still works";
    let (rig, member) = (rig(BOTH).await?, member().await?);
    let manager = member.user("argocd-manager", &json!([])).await?;
    let login = config(member, manager.token()?);
    rig.create(&argocds_own("theirs", "prod", member.server(), &login))
        .await?;
    rig.fleet("import argocd").ok().await?;
    let renew = rig.fleet(format!(
        "join {member} --name prod --overwrite --service-account"
    ));
    (renew.clone().ok().await?)
        .stderr_has(STILL_WORKS)?
        .stderr_has("-n default delete serviceaccount/argocd-manager")?;
    renew.ok().await?.lacks(STILL_WORKS).map(drop)
}

#[tokio::test]
async fn the_tool_that_keeps_a_secret_is_named_and_its_tracking_labels_stay_behind() -> Result<()> {
    const KYVERNOS: &str = "generate.kyverno.io/policy-name";
    let (rig, member) = (rig("").await?, member().await?);
    let secrets = rig.collection(kinds::SECRET, ARGOCD).await?;
    for (manager, marks, key, tool) in [
        ("Terraform", "labels", "env", Some("Terraform")),
        ("background-controller", "labels", KYVERNOS, Some("Kyverno")),
        (
            "helm",
            "annotations",
            "meta.helm.sh/release-name",
            Some("Helm"),
        ),
        (
            "argocd-controller",
            "annotations",
            "argocd.argoproj.io/tracking-id",
            Some("Argo CD"),
        ),
        ("argocd-server", "labels", "env", None),
    ] {
        let login = config(member, member.token()?);
        let mut theirs = argocds_own("theirs", "prod", member.server(), &login);
        theirs["metadata"][marks][key] = json!("x");
        let path = format!("{secrets}?fieldManager={manager}");
        rig.request(Method::POST, &path, &theirs).await?.success()?;
        let imported = rig.fleet("import argocd").ok().await?;
        match tool {
            Some(tool) => imported.stderr_has(&format!("{tool} writes Argo CD's Secret"))?,
            None => imported.lacks("writes Argo CD's Secret")?,
        };
        let stored = rig.get(kinds::SECRET, &source("prod")).await?;
        assert!(stored["metadata"]["labels"][KYVERNOS].is_null());
        for secret in [THEIRS, &source("prod")] {
            rig.delete(kinds::SECRET, secret).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_has_expired_is_refused_with_its_date() -> Result<()> {
    let (rig, member) = (rig("").await?, member().await?);
    let mut params = Authority::client_params("argocd", "system:masters")?;
    params.not_before = rcgen::date_time_ymd(2000, 1, 1);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let pair = member.ca().issue(&params, &pki::key()?)?;
    let mut login = config(member, "");
    login["tlsClientConfig"]["certData"] = json!(base64(&pair.certificate));
    login["tlsClientConfig"]["keyData"] = json!(base64(&pair.key));
    rig.create(&argocds_own("theirs", "prod", member.server(), &login))
        .await?;
    let expired = member.with_certificate(&pair)?;
    let endpoint = format!("{}/old", member.server());
    rig.store("old", |it| {
        it["metadata"]["labels"][fixtures::CREDENTIAL_TYPE] = json!("X509Certificate");
        it["data"] = json!({
            "endpoint": base64(endpoint), "ca.crt": base64(member.ca_pem()),
            "tls.crt": base64(&pair.certificate), "tls.key": base64(&pair.key),
        });
    })
    .await?;
    for command in [
        "import argocd",
        &format!("join {expired} --name a"),
        &format!("join {expired} --name a --service-account"),
        "probe old",
    ] {
        let output = rig.fleet(command).run().await?.exited(1)?;
        assert!(
            output.to_string().contains("expired at 2001-01-01"),
            "{output}"
        );
    }
    Ok(())
}
