//! `list` and `describe`.

use anyhow::Result;
use fleet_tests::{Proxy, base64, fixtures, proxy::Action, unique};
use serde_json::json;

use crate::world::{ALIAS, Registry, World, id_of, keys, registry, world};

#[tokio::test]
async fn the_hub_comes_first_and_a_malformed_secret_is_one_marked_row() -> Result<()> {
    let (registry, World { member, other, .. }) = registry().await?;
    registry
        .store("by-vela", other, |secret| {
            secret["metadata"]["annotations"] = json!({ALIAS: "Old"})
        })
        .await?;
    registry
        .store("broken", other, |secret| {
            secret["data"]["endpoint"] = json!(base64([0xff, 0xfe]))
        })
        .await?;
    registry
        .store("unrelated", other, |secret| {
            secret["metadata"]["labels"] = json!({})
        })
        .await?;
    registry
        .fleet(format!("join {member} --labels env=prod,tier=1"))
        .ok()
        .await?;

    let output = registry
        .fleet("ls")
        .ok()
        .await?
        .stderr_has("broken is invalid")?;
    let rows: Vec<Vec<_>> = output
        .stdout
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows,
        [
            ["NAME", "ALIAS", "TYPE", "ENDPOINT", "ACCEPTED", "LABELS"],
            ["local", "-", "Internal", "-", "true", "-"],
            [
                "broken",
                "-",
                "ServiceAccountToken(invalid)",
                "-",
                "true",
                "-"
            ],
            [
                "by-vela",
                "Old",
                "ServiceAccountToken",
                other.server(),
                "true",
                "-"
            ],
            [
                "member",
                "-",
                "ServiceAccountToken",
                member.server(),
                "true",
                "env=prod,tier=1"
            ],
        ]
    );
    assert_eq!(
        registry.fleet("list -o name").ok().await?.stdout,
        "local\nbroken\nby-vela\nmember\n"
    );
    Ok(())
}

#[tokio::test]
async fn json_and_yaml_have_the_documented_fields() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    registry
        .fleet(format!("join {member} --labels env=prod"))
        .ok()
        .await?;
    let listed = registry.fleet("list -o json").ok().await?.json()?;
    let (local, joined) = (&listed["items"][0], &listed["items"][1]);
    assert_eq!(
        keys(joined),
        [
            "accepted",
            "alias",
            "created",
            "credentialExpires",
            "endpoint",
            "health",
            "id",
            "labels",
            "name",
            "protected",
            "role",
            "tokenCreated",
            "type",
            "version"
        ]
    );
    assert_eq!(
        (&local["id"], &joined["id"]),
        (&id_of(hub).await?, &id_of(member).await?)
    );
    assert_eq!(
        (&joined["labels"], &joined["version"]),
        (&json!({"env": "prod"}), &local["version"])
    );
    registry
        .fleet("list -o wide")
        .ok()
        .await?
        .stdout_has(joined["id"].as_str().unwrap())?;
    assert_eq!(registry.fleet("list -o yaml").ok().await?.yaml()?, [listed]);
    Ok(())
}

#[tokio::test]
async fn protobuf_lists_what_json_does_and_is_not_needed() -> Result<()> {
    let (registry, World { hub, member, .. }) = registry().await?;
    let join = format!("join {member} --service-account --labels env=prod");
    registry.fleet(join).ok().await?;
    registry.fleet("alias member Prüfung").ok().await?;
    let proxy = Proxy::start(hub)?;
    let list = async || {
        proxy.forget();
        let words = format!("list -o json -n {}", registry.namespace);
        let listed = proxy.admin().fleet(words).ok().await?.json()?;
        let requests = proxy.requests();
        let lists = requests.iter().filter(|it| it.path.ends_with("/secrets"));
        anyhow::Ok((listed, lists.count()))
    };
    let (by_protobuf, requests) = list().await?;
    assert_eq!(requests, 1);

    let answers = [
        || Action::Fail(406, "only JSON".into()),
        || Action::Reply(json!({"items": []})),
    ];
    for answer in answers {
        proxy.intercept(move |request| match request.headers.get("accept") {
            Some(accept) if accept.as_bytes().ends_with(b"protobuf") => answer(),
            _ => Action::Forward,
        });
        assert_eq!(list().await?, (by_protobuf.clone(), 2));
    }
    // The server's refusals are protobuf too.
    let stranger = hub.fleet(format!("list -n {} --as nobody", registry.namespace));
    let words = r#"User "nobody" cannot list resource "secrets""#;
    stranger.fails(words).await.map(drop)
}

#[tokio::test]
async fn the_flag_outranks_the_environment() -> Result<()> {
    let (flagged, World { hub, member, .. }) = registry().await?;
    flagged.store("here", member, |_| {}).await?;
    let listed = Registry::on(hub)
        .await?
        .fleet(format!("list -o name -n {}", flagged.namespace))
        .ok()
        .await?;
    assert_eq!(listed.stdout, "local\nhere\n");
    Ok(())
}

#[tokio::test]
async fn describe_names_every_user() -> Result<()> {
    let World { member, other, .. } = world().await?;
    let (registry, name) = (Registry::on(other).await?, unique("prod"));
    registry
        .fleet(format!("join {member} --name {name}"))
        .ok()
        .await?;
    registry
        .fleet(format!("describe {name}"))
        .ok()
        .await?
        .stdout_has(member.server())?
        .stdout_has("nothing")?;
    for number in 0..7 {
        other
            .create(&fixtures::application(
                &registry.namespace,
                &format!("app-{number}"),
                &[&name],
            ))
            .await?;
    }
    assert_eq!(
        registry
            .fleet(format!("describe {name}"))
            .ok()
            .await?
            .stdout
            .matches("Application ")
            .count(),
        7
    );
    registry
        .fleet("describe local")
        .ok()
        .await?
        .stdout_has("Internal")?;
    registry
        .fleet("describe absent")
        .fails("no cluster has that name")
        .await?;
    Ok(())
}
