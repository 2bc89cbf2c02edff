//! A hub is backed up, rotated twice, destroyed, and restored on a new one.

use anyhow::{Result, ensure};
use fleet_tests::fixtures::{REGISTRY, argocd, token_in_copy};
use fleet_tests::objects::items;
use fleet_tests::pod::IMAGE;
use fleet_tests::{Kubeconfig, Proxy, eventually, kinds, scratch};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, WatchEvent, WatchParams};
use serde_json::{Value, json};

use crate::backup_file::key;
use crate::world::*;

const CONFINED: &str = "argocd/fleet-cluster-a";
const IMPORTED: &str = "argocd/cluster-old";

/// All that Argo CD goes by in a copy, but for the credential.
fn as_argocd_sees(copy: &Value) -> Value {
    let mut data = copy["data"].clone();
    data["config"].take();
    // An imported Secret gets this label only once the fleet has had to make it.
    let mut labels = copy["metadata"]["labels"].clone();
    labels["app.kubernetes.io/managed-by"].take();
    json!([copy["metadata"]["name"], labels, data])
}

/// What a user would notice of a hub.
async fn state(hub: &Kubeconfig) -> Result<Value> {
    let listed = hub.fleet("list -o json").ok().await?.json()?;
    let members = items(&listed["items"]).filter(|it| it["name"] != "local");
    let members = members
        .map(|it| json!(["name", "alias", "labels", "endpoint", "id", "role"].map(|key| &it[key])));
    let copies = hub.list(kinds::SECRET, "argocd").await?;
    Ok(json!({
        "members": Vec::from_iter(members),
        "policy": hub.get(kinds::CONFIG_MAP, POLICY).await?["data"],
        "protection": hub.get(kinds::SECRET, "vela-system/a").await?["metadata"]["annotations"]["kubectl-fleet.dev/protected"],
        "argocd": Vec::from_iter(copies.iter().map(as_argocd_sees)),
        "team": hub.get(kinds::SECRET, TEAMS_COPY).await?["metadata"]["labels"],
    }))
}

#[tokio::test]
async fn everything_is_as_it_was_and_no_copy_is_ever_wider() -> Result<()> {
    let (old, new, member) =
        tokio::try_join!(hub_with_tools("old"), hub_with_tools("new"), member())?;
    // Argo CD tells clusters by their addresses, so the imported one needs another.
    let second_address = Proxy::start(member)?;
    old.install("--publish argocd").await?;
    let policy = json!({"data": {"policy.yaml": "# Ours.\nreservedNames: [hub]\n"}});
    old.patch(kinds::CONFIG_MAP, POLICY, &policy).await?;
    let servers = (old.webhook().start().await?, start_controllers(&old).await?);
    old.create(&argocd::cluster_secret(
        "argocd",
        "old",
        second_address.admin(),
    )?)
    .await?;
    for command in [
        "import argocd -y".to_owned(),
        format!(
            "join {} --name old --service-account --overwrite",
            second_address.admin()
        ),
        format!(
            "join {member} --name a --alias Shop --service-account --labels team=a --allow-duplicate"
        ),
        "protect a --reason production".to_owned(),
        PUBLISH.to_owned(),
    ] {
        old.fleet(command).ok().await?;
    }
    let confine = json!({"stringData": {"project": "shop", "namespaces": "shop"}});
    eventually("the copy", || old.patch(kinds::SECRET, CONFINED, &confine)).await?;
    let applications = [
        ("by-name", json!({"name": "old"})),
        ("by-server", json!({"server": member.server()})),
    ];
    for (hub, (name, destination)) in [&old, &new]
        .into_iter()
        .flat_map(|hub| applications.clone().map(|it| (hub, it)))
    {
        hub.create(&argocd::application("argocd", name, destination))
            .await?;
    }
    let (before, applications) = (
        state(&old).await?,
        new.list(argocd::APPLICATION, "argocd").await?,
    );

    let (file, (identity, recipient)) = (scratch::folder("drill")?.join("fleet.age"), key()?);
    old.fleet(format!("backup --recipient {recipient}"))
        .arg(&file)
        .ok()
        .await?
        .lacks("warning")?;
    for _ in 0..2 {
        old.fleet("rotate --all -y").ok().await?;
    }
    let restore = format!(
        "restore {} -i {} --image {IMAGE} -y",
        file.display(),
        identity.display()
    );
    old.fleet(format!("{restore} --dry-run")).ok().await?;
    let olds = stored_token(&old, REGISTRY, "a").await?;
    drop((servers, old));

    let watched = Proxy::start(&new)?;
    second_address.forget();
    let drill = watched
        .admin()
        .fleet(format!("{restore} --dry-run"))
        .ok()
        .await?;
    drill.stderr_has("it adds publish flux=team-a: whoever reads the copies in team-a gets the role edit in shop")?;
    assert!(
        !watched
            .requests()
            .iter()
            .chain(&second_address.requests())
            .any(|it| it.may_store())
    );

    let secrets = Api::<Secret>::namespaced(new.client()?, "argocd");
    let mut versions = secrets
        .watch(&WatchParams::default().disable_bookmarks(), "0")
        .await?
        .boxed();
    new.fleet(format!("{restore} --no-wait")).ok().await?;
    let _servers = (new.webhook().start().await?, start_controllers(&new).await?);
    eventually("the hub to be as it was", || async {
        let after = state(&new).await?;
        ensure!(after == before, "it is {after:#}, and was {before:#}");
        Ok(())
    })
    .await?;
    // Each copy had its limits and its name from its very first version.
    for _ in [CONFINED, IMPORTED] {
        let Some(WatchEvent::Added(first)) = versions.try_next().await? else {
            anyhow::bail!("a copy was changed after it was made");
        };
        assert!(items(&before["argocd"]).any(|it| *it == as_argocd_sees(&json!(first))));
    }
    assert_eq!(new.list(argocd::APPLICATION, "argocd").await?, applications);
    new.fleet("detach a --force").fails("production").await?;
    new.fleet("detach old").fails("by-name").await?;

    new.fleet(format!("{restore} --take-over")).ok().await?;
    assert_eq!(answer(member, &olds).await?, 401);
    for copy in [CONFINED, IMPORTED, TEAMS_COPY] {
        let token = token_in_copy(&new.get(kinds::SECRET, copy).await?)?;
        assert_eq!(answer(member, &token).await?, 200, "{copy}");
        let reads_the_bank = member
            .with_token(&token)?
            .list(kinds::SECRET, "bank")
            .await
            .is_ok();
        assert_eq!(reads_the_bank, copy != TEAMS_COPY);
    }
    Ok(())
}
