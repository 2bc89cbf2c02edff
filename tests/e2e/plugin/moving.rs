//! A member at a new address, and a new member under an old name.

use anyhow::Result;
use fleet_tests::{net, unbase64};

use crate::world::{ALIAS, ID, World, id_of, registry};

#[tokio::test]
async fn endpoint_moves_the_address_only_to_the_same_member() -> Result<()> {
    let (registry, World { member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --name prod --service-account"))
        .ok()
        .await?;
    let before = registry.secret("prod").await?;
    let dead = format!("https://{}", net::reserve()?);
    for (url, cause) in [
        (dead.as_str(), "cannot sign in to"),
        (&member.server().replace("https", "http"), "unencrypted"),
        ("https://me:hunter2@host", "cannot use that address"),
    ] {
        registry
            .fleet(format!("endpoint prod {url}"))
            .fails(cause)
            .await?
            .lacks("hunter2")?;
    }
    let by_name = member.server().replace("127.0.0.1", "localhost");
    registry
        .fleet(format!("endpoint prod {by_name} --dry-run=server"))
        .ok()
        .await?;
    assert_eq!(registry.secret("prod").await?, before);

    for (flags, url) in [("--no-verify", &dead), ("", &by_name)] {
        registry
            .fleet(format!("endpoint prod {url} {flags}"))
            .ok()
            .await?
            .stdout_has("moved")?;
        let mut data = registry.secret("prod").await?["data"].take();
        assert_eq!(unbase64(&data["endpoint"])?, *url);
        data["endpoint"] = before["data"]["endpoint"].clone();
        assert_eq!(data, before["data"]);
    }
    registry
        .fleet(format!("endpoint prod {by_name}"))
        .ok()
        .await?
        .stdout_has("unchanged")?;

    registry
        .store("stranger", member, |secret| {
            secret["metadata"]["annotations"][ID] = "another".into()
        })
        .await?;
    registry
        .fleet(format!("endpoint stranger {by_name}"))
        .fails("another cluster answers")
        .await
        .map(drop)
}

#[tokio::test]
async fn replace_keeps_the_labels_and_alias_and_nothing_of_the_former_member() -> Result<()> {
    let (
        registry,
        World {
            hub, member, other, ..
        },
    ) = registry().await?;
    registry
        .fleet(format!(
            "join {other} --name prod --alias Shop --labels env=prod"
        ))
        .ok()
        .await?;
    let replace = format!("join {member} --name prod --replace --service-account --force");
    registry
        .fleet(replace.replace("--replace", "--overwrite"))
        .fails("pass --replace")
        .await?;
    registry
        .fleet(format!("join {hub} --name prod --replace"))
        .fails("it is the hub")
        .await?;
    registry
        .fleet(format!("{replace} --dry-run=server"))
        .ok()
        .await?
        .stdout_has("replaced")?;
    assert_eq!(registry.value("prod", "endpoint").await?, other.server());

    registry
        .fleet(&replace)
        .ok()
        .await?
        .stdout_has("replaced")?;
    let metadata = &registry.secret("prod").await?["metadata"];
    assert_eq!(
        (&metadata["labels"]["env"], &metadata["annotations"][ALIAS]),
        (&"prod".into(), &"Shop".into())
    );
    assert_eq!(metadata["annotations"][ID], id_of(member).await?);
    registry.fleet(&replace).ok().await?.stdout_has("renewed")?;
    registry.fleet("rotate prod").ok().await?;

    registry
        .fleet(format!("join {other} --name dev"))
        .ok()
        .await?;
    registry
        .fleet(format!("join {other} --name prod --replace --force"))
        .fails("already in the fleet as \"dev\"")
        .await?;
    registry.fleet("detach dev").ok().await?;
    registry
        .fleet(format!(
            "join {other} --name prod --replace --force --service-account=false"
        ))
        .ok()
        .await?
        .stderr_has("if the former member still exists")?;
    registry.fleet("probe prod").ok().await.map(drop)
}
