use anyhow::Result;

use super::*;
use crate::lab::lab;

async fn shows(hub: &Kubeconfig, url: &str) -> Result<Value> {
    once(hub, kinds::CONFIG_MAP, ADMIN_ADDRESS, |map| {
        map["data"]["server"] == url
    })
    .await
}

#[tokio::test]
async fn the_hubs_address_follows_its_endpoints_until_an_administrator_sets_one() -> Result<()> {
    let (hub, workload) = (lab().await?, workload().await?);
    let _pod = hub.controllers().start().await?;
    publish_endpoints(&hub, json!([])).await?;
    let path = workload.declare(&hub).await?;
    let name = name_of(&path);
    told(&hub, &path, "RegistrationFailed", "has no address").await?;
    assert!(hub.find(VMC, &on_hub(name)).await?.is_none());

    publish_endpoints(&hub, json!([{"ip": "2001:db8::1"}])).await?;
    shows(&hub, "https://[2001:db8::1]:8443").await?;
    admit(&hub, name).await?;
    publish_endpoints(&hub, json!([{"ip": "192.0.2.7"}])).await?;
    touch(&hub, CLUSTER, &path).await?;
    shows(&hub, "https://192.0.2.7:8443").await?;
    hub.delete(kinds::CONFIG_MAP, ADMIN_ADDRESS).await?;
    shows(&hub, "https://192.0.2.7:8443").await?;

    let theirs = json!({"server": "https://hub.example"});
    hub.patch(kinds::CONFIG_MAP, ADMIN_ADDRESS, &json!({"data": theirs}))
        .await?;
    for token in ["one pass", "and the next"] {
        publish_manifest(&hub, name, &manifest(name, token)).await?;
        holds(&workload, AGENT, "admin-kubeconfig", token).await?;
    }
    assert_eq!(
        hub.get(kinds::CONFIG_MAP, ADMIN_ADDRESS).await?["data"],
        theirs
    );
    Ok(())
}
