//! The Secrets of the registry namespace that are clusters, or may have been meant as one.
//!
//! Other tools keep theirs there too, such as Helm its releases. Those are not read whole.

use fleet_client::query::Form;
use fleet_core::json::Node;
use fleet_core::keys::{data, label};
use fleet_registry::{Registry, api};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;

pub async fn list(hub: &Registry) -> kube::Result<Vec<Secret>> {
    let not_cluster = format!("!{}", label::CREDENTIAL_TYPE);
    let others = api::secrets_in(hub.namespace(), Form::Metadata).labelled(&not_cluster);
    let mut names = Vec::new();
    let listed = others.list(&hub.client, |object| {
        let metadata = object.get("metadata");
        let name = metadata
            .get("name")
            .text()
            .filter(|_| may_be_meant(metadata));
        names.extend(name.map(String::from));
    });
    listed.await.map_err(api::query_failure)?;

    let clusters = ListParams::default().labels(label::CREDENTIAL_TYPE);
    let mut secrets = hub.secrets().list(&clusters).await?.items;
    for name in names {
        // A list of one name needs no further permission.
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        secrets.extend(hub.secrets().list(&named.labels(&not_cluster)).await?);
    }
    Ok(secrets)
}

/// Whether it has one of our labels, or may have an address. The record of who wrote each field
/// names the data's keys, unless it has been cleared.
fn may_be_meant(metadata: Node<'_>) -> bool {
    let [labels, writes] = metadata.fields(["labels", "managedFields"]);
    let has_endpoint = |write: &Node<'_>| {
        let maps = write.get("fieldsV1").fields(["f:data", "f:stringData"]);
        (maps.iter()).any(|keys| keys.get(&format!("f:{}", data::ENDPOINT)).exists())
    };
    let (ours, writes) = (
        labels.fields([label::CLUSTER, label::RESERVED_BY]),
        writes.items(),
    );
    ours.iter().any(|it| it.exists()) || writes.is_empty() || writes.iter().any(has_endpoint)
}
