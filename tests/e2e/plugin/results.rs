//! `-o json` on the commands that write.

use anyhow::Result;
use fleet_tests::{Cmd, fixtures::argocd, objects::items, scratch};

use crate::world::{Registry, World, registry};

/// `NAME OUTCOME` of each item, with any error after a colon.
async fn outcomes(command: Cmd, code: i32) -> Result<Vec<String>> {
    let document = command.words("-o json").run().await?.exited(code)?.json()?;
    let line = |item: &serde_json::Value| {
        let [name, outcome] = ["name", "outcome"].map(|key| item[key].as_str().unwrap());
        match item.get("error").unwrap().as_str() {
            Some(error) => format!("{name} {outcome}: {error}"),
            None => format!("{name} {outcome}"),
        }
    };
    Ok(items(&document["items"]).map(line).collect())
}

#[tokio::test]
async fn each_cluster_has_an_item_whether_it_succeeds_or_fails() -> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    let namespace = hub.new_namespace("argocd").await?;
    let import = registry.fleet(format!("import argocd --from-namespace {namespace}"));
    assert!(outcomes(import.clone(), 0).await?.is_empty());
    hub.create(&argocd::cluster_secret(&namespace, "brought", other)?)
        .await?;
    let imported = outcomes(import.words("brought typo"), 1).await?;
    assert_eq!(imported[0], "brought imported");
    assert!(
        imported[1].starts_with("typo failed: Argo CD in"),
        "{imported:?}"
    );

    let join = format!("join {member} --name minted --service-account");
    registry.fleet(join).ok().await?;
    let rotated = outcomes(registry.fleet("rotate minted brought"), 1).await?;
    assert!(
        rotated[0].starts_with("brought failed: its credential is not"),
        "{rotated:?}"
    );
    assert_eq!(rotated[1], "minted rotated");

    let file = scratch::folder("backup")?.join("fleet.json");
    let saved = outcomes(registry.fleet("backup --plaintext").arg(&file), 0).await?;
    assert_eq!(saved, ["brought saved", "minted saved"]);

    let empty = Registry::on(hub).await?;
    let restore = empty.fleet("restore -y").arg(&file).words("minted");
    assert_eq!(outcomes(restore.clone(), 0).await?, ["minted restored"]);
    assert_eq!(outcomes(restore, 0).await?, ["minted unchanged"]);
    Ok(())
}
